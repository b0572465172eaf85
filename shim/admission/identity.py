"""The annotation that names a pod's user: writing it, and judging one that a request brings along."""

import msgspec

from shim.admission.policy import Policy
from shim.admission.reviews import Refusal, Requester
from shim.cache.submission import USER_INFO, UserInfo
from shim.config.problems import quote


def stamp_of(requester: Requester) -> str:
    return msgspec.json.encode(UserInfo(requester.username, requester.groups)).decode()


def check_stamp(text: str, requester: Requester, policy: Policy) -> None:
    """Anyone may state who they are, so an exported object can be created again and a review can be repeated."""
    try:
        stamp = msgspec.json.decode(text, type=UserInfo)
    except (ValueError, RecursionError) as error:
        raise Refusal(f'{USER_INFO} must be JSON such as {{"user": "ada", "groups": ["ml"]}}: {error}') from None
    is_own = stamp.user == requester.username and set(stamp.groups or ()) == set(requester.groups)
    if not (is_own or policy.trusts(requester)):
        raise Refusal(
            f"{quote(requester.username)} may not set {USER_INFO} to another user or other groups: leave it out, "
            "or ask to be listed in admissionController.accessControl.externalUsers"
        )
