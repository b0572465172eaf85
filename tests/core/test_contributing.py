"""The examples in CONTRIBUTING.md work as they are written."""

import re

from shim.core import cycle
from shim.core.plugins import framework
from shim.sandbox.manifests import node, pod
from tests.support.rig import Rig


def test_a_plugin_and_an_action_need_only_be_listed(pytestconfig, monkeypatch):
    written = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", (pytestconfig.rootpath / "CONTRIBUTING.md").read_text()):
        exec(code, written)
    monkeypatch.setattr(framework, "PLUGINS", (written["Quarantine"], *framework.PLUGINS))
    monkeypatch.setattr(cycle.Cycle.__init__, "__defaults__", ((*cycle.ACTIONS, written["WarnOfLongWaits"]),))
    rig = Rig()
    rig.apply(node("n1", labels={"quarantine": "yes"}), pod("p"))
    assert rig.reason("p") == "0/1 nodes are available: 1 in quarantine"
    rig.advance(3601)
    rig.apply(node("n1", labels={"quarantine": "still"}))
    assert ("p", "LongWait", "pod default/p has waited for over an hour") in rig.events
    rig.apply(node("n1"))
    assert rig.node_of("p") == "n1"
