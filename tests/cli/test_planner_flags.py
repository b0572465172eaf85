"""The planner's flags, and the policy that they make."""

import pytest
import typer

from shim.autoscale.planner.policy import Policy
from shim.cli.planner_flags import DEFAULT_WAIT, policy

DEFAULTS = {"dry_run": False, "scale_down": True, "unneeded_time": DEFAULT_WAIT, "delay_after_add": DEFAULT_WAIT}
DEFAULTS |= dict.fromkeys(("nodes", "cores", "memory", "gpus"))


def test_the_flags_have_the_defaults_of_the_policy():
    assert policy(**DEFAULTS) == Policy()


def test_limits_are_in_the_units_of_the_core_and_zero_is_one():
    limits = policy(**DEFAULTS | {"cores": 2, "memory": "1Ki", "gpus": 0}).limits
    assert limits == {"cores": 2000, "memory": 1024, "GPUs": 0}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"unneeded_time": "10"}, "not a duration"),
        ({"delay_after_add": "-1m"}, "negative"),
        ({"memory": "a"}, "quantity"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(given, cause):
    with pytest.raises(typer.BadParameter, match=cause):
        policy(**DEFAULTS | given)
