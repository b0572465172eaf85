"""Which edits of the scheduler's ConfigMaps are refused."""

import base64
import gzip

import pytest

from shim.admission.reviews import Allowed, Denied
from shim.admission.validation import validate
from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME
from shim.config.load import DEFAULT_TEXT
from shim.kube.objects import ConfigMap
from tests.support.reviews import review

TWO_ERRORS = "partitions: [{name: default, queues: [{name: root, queues: [{name: a.b}, {name: c, colour: red}]}]}]"
UNLOADABLE = DEFAULT_TEXT.replace("name: tag", "name: unheard")
BYPASS = "admissionController.filtering.bypassNamespaces"


def edit(data, old=None, *, name=CONFIGS_NAME, maps=None, field="data"):
    def manifest(content):
        return {"kind": "ConfigMap", "metadata": {"name": name}, field: content}

    return validate(review(manifest(data), old and manifest(old)), maps or {})


def test_a_valid_document_and_other_config_maps_pass():
    assert edit({"queues.yaml": DEFAULT_TEXT}) == Allowed()
    assert edit({"queues.yaml": TWO_ERRORS}, name="other") == Allowed()


def test_every_error_is_listed():
    with pytest.raises(Denied) as denied:
        edit({"queues.yaml": TWO_ERRORS, BYPASS: "("})
    assert all(cause in str(denied.value) for cause in ("a.b", "colour", BYPASS))


def test_a_document_that_cannot_be_loaded_is_refused():
    with pytest.raises(Denied, match="unheard"):
        edit({"queues.yaml": UNLOADABLE})


@pytest.mark.parametrize(
    ("content", "cause"), [(gzip.compress(TWO_ERRORS.encode()), "colour"), (b"plain", "gzip")], ids=["packed", "plain"]
)
def test_compressed_documents_are_checked(content, cause):
    with pytest.raises(Denied, match=cause):
        edit({"queues.yaml.gz": base64.b64encode(content).decode()}, field="binaryData")


def test_the_other_config_map_counts():
    defaults = {DEFAULTS_NAME: ConfigMap(data={"queues.yaml": TWO_ERRORS, "batch.yaml": UNLOADABLE})}
    valid = {"queues.yaml": DEFAULT_TEXT}
    assert edit(valid, maps=defaults) == Allowed()
    with pytest.raises(Denied, match="colour"):
        edit({}, valid, maps=defaults)
    with pytest.raises(Denied, match=r"batch\.yaml.*unheard"):
        edit(valid | {"service.policyGroup": "batch"}, valid, maps=defaults)


def test_an_older_mistake_blocks_no_other_edit():
    broken = {"queues.yaml": TWO_ERRORS, BYPASS: "("}
    assert edit(broken | {"log.level": "DEBUG"}, broken) == Allowed()


def test_what_the_scheduler_would_ignore_is_a_warning():
    allowed = edit({"queues.yaml": DEFAULT_TEXT.replace("default", "other"), "kubernetes.qps": "many"})
    assert [warning.partition(":")[0] for warning in allowed.warnings] == ["kubernetes.qps", "queues.yaml"]
