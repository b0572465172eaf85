"""The file of parameter schemas."""

import json
import re
from pathlib import Path

import pytest

from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.parameter_schemas import read_parameter_schemas
from shim.util.errors import UserError

SAMPLE = Path(__file__).parent.parent / "conf" / "parameter-schemas.yaml"


def read(tmp_path, data):
    path = tmp_path / "schemas.yaml"
    path.write_bytes(data)
    return read_parameter_schemas(path)


def test_the_sample_tells_good_parameters_from_bad():
    schemas = ParameterSchemas(read_parameter_schemas(SAMPLE))

    def problem(interval):
        sharing = {"strategy": "TimeSlicing", "timeSlicingConfig": {"interval": interval}}
        config = {"apiVersion": "gpu.resource.example.com/v1alpha1", "kind": "GpuConfig", "sharing": sharing}
        return schemas.problem("gpu.example.com", json.dumps(config).encode())

    assert problem("Long") is None
    assert "sharing.timeSlicingConfig.interval: 'Forever' is not one of" in problem("Forever")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    data = SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
    assert read(tmp_path, data) == read_parameter_schemas(SAMPLE)


def test_json_documents_add_up(tmp_path):
    entries = read_parameter_schemas(SAMPLE)
    text = "".join(json.dumps({"version": 1, "schemas": [entry]}) + "\n---\n" for entry in entries)
    assert read(tmp_path, text.encode()) == entries


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "the file is empty"),
        ("schemas: []", "each document must be a mapping with 'version: 1'"),
        ("version: 2\nrules: []", "format version 2 is unknown"),
        ("version: 1\nschema: []", "unknown key 'schema'"),
        ("version: 1\nschemas: {}", "'schemas' must be a list"),
        ("version: 1\nschemas: [{driver: a.io}]", "entry 1 (a.io): apiVersion must be given"),
        ("version: 1\nschemas: [", "line 3: not valid YAML"),
        pytest.param("[" * 200, "line 1: nesting is deeper than the limit", id="deep"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(f"schemas.yaml: {message}")):
        read(tmp_path, text.encode())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*absent\.yaml: No such file"):
        read_parameter_schemas(tmp_path / "absent.yaml")


def test_a_file_that_is_too_large_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"schemas\.yaml is larger than the limit of 1 MiB"):
        read(tmp_path, b"#" * 2**21)
