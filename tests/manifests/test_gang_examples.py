"""`plan` and `simulate` read each example of a gang. Every one has four pods of four CPUs."""

from pathlib import Path

import pytest
import yaml

from shim.sandbox.manifests import namespace, node
from shim.simulate.runs import Setup, simulate_each
from shim.simulate.scenario import load_scenario
from shim.util.errors import UserError
from tests.support.insight import plan
from tests.support.rig import Rig

FOLDER = Path(__file__).parents[2] / "conf" / "examples" / "gangs"
EXAMPLES = sorted(path.stem for path in FOLDER.glob("*.yaml"))


def example(name):
    return list(yaml.safe_load_all((FOLDER / f"{name}.yaml").read_text()))


def nodes(*sizes):
    zone = {"topology.kubernetes.io/zone": "a"}
    return [node(f"n{index}", cpu=cpu, memory="64Gi", labels=zone) for index, cpu in enumerate(sizes)]


def planned(objects, *sizes):
    rig = Rig()
    rig.apply(namespace("default"), *nodes(*sizes))
    return plan(rig, *objects)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_plan_starts_all_its_pods_or_none(name):
    assert planned(example(name), 8, 8)["summary"] == "Yes: all 4 pods would start now."
    assert planned(example(name), 8, 7)["summary"] == "No: all 4 pods would not start."


def test_they_take_turns_in_a_simulation(tmp_path):
    objects, times = tmp_path / "objects.yaml", tmp_path / "times.yaml"
    objects.write_text(yaml.safe_dump_all([*nodes(12, 12), *(each for name in EXAMPLES for each in example(name))]))
    times.write_text(yaml.safe_dump({"version": 1, "workloads": {name: {"duration": 10} for name in EXAMPLES}}))
    scenario = load_scenario([objects], times, None)
    (run,), rows = simulate_each(scenario, [], Setup())
    assert scenario.warnings == []
    assert sorted(row.started for row in rows) == [10 * turn for turn in range(len(EXAMPLES)) for _ in range(4)]
    assert run.seconds == 10 * len(EXAMPLES)


def test_a_plan_says_no_for_pods_whose_group_is_missing():
    _, job = example("volcano")
    assert "its Volcano PodGroup volcano does not exist yet" in planned([job], 64)["pods"][0]["reason"]


def test_exclusive_groups_do_not_share_a_domain():
    (given,) = example("leaderworkerset")
    given["metadata"]["annotations"] = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "kubernetes.io/hostname"}
    given["spec"]["replicas"] = 2
    assert (planned([given], 64)["yes"], planned([given], 16, 16)["yes"]) == (False, True)


@pytest.mark.parametrize(
    ("name", "spec", "saying"),
    [
        ("jobset", {"replicatedJobs": [{"name": "a", "template": {}}]}, r"replicatedJobs\[0\].template.spec.template"),
        ("leaderworkerset", {"replicas": 10**9}, "spec.replicas"),
        ("raycluster", {"headGroupSpec": {"template": {}}}, "RayCluster raycluster: .* at least one container"),
    ],
)
def test_a_mistake_in_one_is_named(name, spec, saying):
    (given,) = example(name)
    with pytest.raises(UserError, match=saying):
        planned([given | {"spec": given["spec"] | spec}], 64)


def test_volcanos_job_is_not_taken_for_a_job():
    with pytest.raises(UserError, match=r"cannot read these kinds.*Job\.batch\.volcano\.sh"):
        planned([{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "j"}}], 64)
