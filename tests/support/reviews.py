"""AdmissionReviews and settings, for the tests of the webhook."""

import json

from shim.admission.reviews import read_review
from shim.kube.objects import ConfigMap

USER_INFO = "yunikorn.apache.org/user.info"


def review_body(new, old=None, *, user="ada", groups=("ml",), namespace="team"):
    request = {
        "uid": "review-1",
        "kind": {"kind": new["kind"]},
        "name": new["metadata"].get("name", ""),
        "namespace": namespace,
        "userInfo": {"username": user, "groups": groups},
        "object": new,
        "oldObject": old,
    }
    return json.dumps({"request": request}).encode()


def review(new, old=None, **details):
    return read_review(review_body(new, old, **details))


def stamp(user, *groups):
    return {USER_INFO: json.dumps({"user": user, "groups": groups}, separators=(",", ":"))}


def config_map(**settings):
    """Each keyword is the last part of an `admissionController.*` key."""
    filtering = ("Namespaces", "AppId")
    return ConfigMap(
        data={
            f"admissionController.{'filtering' if name.endswith(filtering) else 'accessControl'}.{name}": value
            for name, value in settings.items()
        }
    )
