"""Finding and checking the queue configuration in a file."""

import base64
import gzip
import json
import textwrap

import pytest

from shim.config.files import MAX_FILE_SIZE, check_file
from shim.config.load import load

GOOD = "partitions:\n  - queues:\n      - name: a\n"
BAD = GOOD + "        parnet: true\n"
SERVICE = "apiVersion: v1\nkind: Service\nmetadata: {name: other}\n"


def block(key, text):
    return f"  {key}: |\n{textwrap.indent(text, '    ')}"


def manifest(data, name="yunikorn-configs", field="data"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n{field}:\n{data}"


def as_list(*manifests):
    return "kind: List\nitems:\n" + "".join("- " + textwrap.indent(each, "  ")[2:] for each in manifests)


FORMS = {
    "document": lambda text: text,
    "manifest": lambda text: manifest(block("queues.yaml", text)),
    "several documents": lambda text: f"---\n{SERVICE}---\n---\n{manifest(block('queues.yaml', text))}",
    "list": lambda text: as_list(SERVICE, manifest(block("queues.yaml", text), "yunikorn-defaults")),
    "helm values": lambda text: (
        f"replicaCount: 1\nyunikornDefaults:\n  kubernetes.qps: 5\n{block('queues.yaml', text)}"
    ),
    "policy group from the defaults": lambda text: (
        manifest("  service.policyGroup: gpu\n", "yunikorn-defaults") + "---\n" + manifest(block("gpu.yaml", text))
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_form_is_checked_and_lines_are_those_of_the_file(form, encoding):
    good, bad = (FORMS[form](text).replace("\n", "\r\n") for text in (GOOD, BAD))
    report = check_file(good.encode(encoding))
    assert (report.errors, report.warnings) == ((), ())
    assert report.checksum == load(GOOD).checksum
    (error,) = check_file(bad.encode(encoding)).errors
    assert "parnet" in bad.splitlines()[error.line - 1]
    assert error.queue == "root.a"


@pytest.mark.parametrize(
    "text",
    [
        manifest(f"  queues.yaml: {json.dumps(BAD)}"),
        manifest(f"  queues.yaml.gz: {base64.b64encode(gzip.compress(BAD.encode())).decode()}", field="binaryData"),
    ],
    ids=["quoted", "gzip"],
)
def test_a_document_on_one_line_gives_both_line_numbers(text):
    (error,) = check_file(text.encode()).errors
    assert error.line == 6
    assert error.message.endswith("(line 4 of queues.yaml)")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SERVICE, "no ConfigMap here"),
        (manifest(block("queues.yaml", GOOD), field="date"), "did you mean 'data'?"),
        (manifest("  service.disableGangScheduling: true"), "put true in quotes"),
        (manifest("  queues.yaml:\n    partitions: []"), "`queues.yaml: |`"),
        (manifest("  queues.yaml.gz: '!'", field="binaryData"), "not base64"),
        (manifest("  queues.yaml.gz: YWJj", field="binaryData"), "queues.yaml cannot be read"),
        (f"{SERVICE}---\na: [", "not valid YAML"),
        ("replicaCount: 1", "unknown key"),
    ],
)
def test_errors_around_the_document(text, cause):
    (error,) = check_file(text.encode()).errors
    assert cause in error.message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (manifest(block("queues.yaml", GOOD), "my-queues"), "not 'my-queues'"),
        ("# exported", "it defines no queues"),
        (manifest("  service.clusterID: east"), "did you mean 'service.clusterId'?"),
        (manifest("  kubernetes.qps: fast"), "kubernetes.qps is ignored"),
        ("yunikornDefaults: {}", "no queues were checked"),
        (as_list(manifest(block("queues.yaml", BAD), "yunikorn-defaults"), FORMS["manifest"](GOOD)), "replaces it"),
    ],
)
def test_warnings_around_the_document(text, cause):
    report = check_file(text.encode())
    assert report.errors == ()
    assert any(cause in warning.message for warning in report.warnings)


def test_an_embedded_document_can_be_valid_and_not_loadable():
    report = check_file(FORMS["manifest"](GOOD + "    placementrules: [{name: tag}]\n").encode())
    assert (report.errors, len(report.obstacles)) == ((), 1)


def test_an_oversized_file_is_refused():
    (error,) = check_file(b" " * (MAX_FILE_SIZE + 1)).errors
    assert "larger than the limit" in error.message


def test_a_misnamed_key_is_an_error():
    (error,) = check_file(manifest(block("queues.yml", GOOD)).encode()).errors
    assert "'queues.yml' is not read" in error.message
