"""What users stored with the first release still opens. These texts are frozen: never edit one to make a test pass.

The journal's are in tests/journal/format1, and the scale-down annotation's in tests/autoscale/planner.
"""

import json
from datetime import UTC, datetime

import pytest

from shim.admission import certificates, keyring
from shim.autoscale.config import read_group_settings
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.model.selectors import Taint
from shim.parameter_schemas import read_parameter_schemas
from shim.sandbox import manifests
from shim.simulate.scenario import load_scenario

NODE_GROUPS = """
version: 1
groups:
  default.gpu-z1:
    reserved: {cpu: 1, memory: 4Gi}
    slices:
      - driver: gpu.example.com
        sharedCounters: [{name: card, counters: {memory: {value: 80Gi}}}]
      - driver: gpu.example.com
        devices:
          - name: gpu
            count: 2
            attributes: {model: {string: a100}}
            capacity: {memory: {value: 40Gi}}
            consumesCounters: [{counterSet: card, counters: {memory: {value: 40Gi}}}]
            taints: [{key: new, effect: NoSchedule}]
            allowMultipleAllocations: true
"""
PARAMETER_SCHEMAS = """
version: 1
schemas:
  - driver: gpu.example.com
    apiVersion: gpu/v1
    kind: Config
    schema:
      properties: {memory: {$ref: "#/$defs/bytes"}}
      $defs: {bytes: {type: string, pattern: "^[0-9]+Gi$"}}
"""
TIMES = """
version: 1
workloads:
  default/train-*: {arrival: 20m, duration: 1h30m}
  e?al: {arrival: 1.5, duration: 90}
"""


@pytest.fixture
def stored(tmp_path):
    def write(text, name="stored.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_node_groups(stored):
    group = read_group_settings(stored(NODE_GROUPS))["default.gpu-z1"]

    (card,), (first, second) = group.slices[0].shared_counters, group.slices[1].devices
    assert group.reserved == {"cpu": "1", "memory": "4Gi"}
    assert (card.name, card.counters["memory"].value) == ("card", "80Gi")
    assert (first.name, second.name, second.attributes["model"].string) == ("gpu-0", "gpu-1", "a100")
    assert (second.capacity["memory"].value, second.consumes_counters[0].counter_set) == ("40Gi", "card")
    assert (second.taints, second.allow_multiple_allocations) == ((Taint("new", "", "NoSchedule"),), True)


@pytest.mark.parametrize(("memory", "valid"), [("4Gi", True), ("lots", False)])
def test_parameter_schemas(stored, memory, valid):
    schemas = ParameterSchemas(read_parameter_schemas(stored(PARAMETER_SCHEMAS)))

    parameters = json.dumps({"apiVersion": "gpu/v1", "kind": "Config", "memory": memory}).encode()
    assert (schemas.problem("gpu.example.com", parameters) is None) == valid


def test_simulation_times(stored):
    pods = stored(json.dumps([manifests.pod("train-1"), manifests.pod("eval")]), "pods.json")

    scenario = load_scenario([pods], stored(TIMES), None)

    assert [(each.arrival, each.duration) for each in scenario.workloads] == [(1200, 5400), (1.5, 90)]


def test_the_secret_of_the_webhook():
    """Only the layout is frozen, so that the repository holds no private key."""
    pair = keyring.issue(["hook.yunikorn.svc"], datetime(2030, 1, 1, tzinfo=UTC))
    text = json.dumps({"version": 1, "pairs": [{"certificate": pair.pem.decode(), "key": pair.key.decode()}]})

    assert keyring.decode({"keyring.json": text.encode()}[certificates.SECRET_KEY]) == [pair]
