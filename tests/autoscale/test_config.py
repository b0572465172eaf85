"""The file of `--node-groups`."""

from pathlib import Path

import pytest

from shim.autoscale.config import read_group_settings
from shim.util.errors import UserError

SAMPLE = Path(__file__).parents[2] / "conf" / "node-groups.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample(encoding, tmp_path):
    path = tmp_path / "groups.yaml"
    path.write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    group = read_group_settings(path)["default.gpu-z1"]
    assert group.reserved == {"cpu": "1", "memory": "4Gi"}
    assert [device.name for device in group.slices[0].devices] == ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version: 1", "version: 2", "line 2: format version '2' is unknown"),
        ("slices:", "slice:", "line 14: unknown key 'slice'"),
        ("80m", "lots", "'lots' is not a quantity"),
        ("80m", "-1", "negative"),
        ("count: 4", "count: four", "line 18: 'four' is not a whole number"),
        ("count: 4", "count: 99999999999", "limit of 1024 devices"),
        ("{string: a100}", "a100", "a mapping is needed"),
        ("{string: a100}", "{}", "exactly one of"),
        ("- driver: gpu.example.com", "-", "'driver' is missing"),
        ("count: 4", "count:", "line 18: 'count' has no value"),
        ("name: gpu", "name: My GPU", "device's name must be lower-case"),
        ("- name: gpu", "- name: gpu-1\n          - name: gpu", "two devices named 'gpu-1'"),
        ("cpu-z1", "gpu-z1", "appears twice"),
    ],
)
def test_a_mistake_is_named(old, new, cause, tmp_path):
    path = tmp_path / "groups.yaml"
    path.write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(UserError, match=cause):
        read_group_settings(path)
