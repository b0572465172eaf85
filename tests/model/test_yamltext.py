"""Reading YAML within limits."""

import codecs

import pytest

from shim.model import yamltext
from shim.model.yamltext import YamlError, decode, load_all, parse

TEXT = "name: café\nitems:\n  - 1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_reads_like_a_clean_file(encoding, mark, line_end):
    assert decode((mark + TEXT.replace("\n", line_end)).encode(encoding)) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\nb: café".encode("latin-1"), "line 2: this is not UTF-8"),
        (codecs.BOM_UTF16_LE + b"a\0b", "line 1: this is not UTF-16"),
    ],
)
def test_undecodable_bytes_are_refused_with_their_line(data, message):
    with pytest.raises(YamlError, match=message):
        decode(data)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e3", 1000.0), ("010", 8), ("0x1f", 31), ("1_000", 1000), ("-2", -2), (".5", 0.5), ("yes", True)],
        *[("~", None), ("'1'", "1"), ("!!str 1", "1"), ("!!int '1'", 1), ("!!binary YQ==", "a")],
        *[("1:30", "1:30"), ("2026-01-02", "2026-01-02"), ("500m", "500m"), ("1e999", "1e999"), ("=", "=")],
    ],
)
def test_scalars_mean_what_they_mean_to_kubernetes(text, value):
    (document,) = load_all(f"key: {text}")
    assert (document["key"], type(document["key"])) == (value, type(value))


def test_documents_anchors_and_merge_keys():
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\n---\n---\n[&n 1, *n, &n 2, *n]"
    first, empty, last = load_all(text)
    assert first["c"] == {"x": 1, "y": 3, "z": 2}
    assert (empty, last) == (None, [1, 1, 2, 2])


def test_nodes_know_their_lines():
    (document,) = parse("# note\nouter:\n  - first\n  - second\n")
    assert document.keys["outer"].line == 2
    assert [item.line for item in document.entries["outer"].items] == [3, 4]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: *", 2, "put a * in quotes"),
        ("a:\n\tb: 1", 2, "indented with a tab"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", 2, "line 1 has a no-break space"),
        ("```yaml\na: 1", 1, "code fence"),
        ("a: 1\na: 2", 2, "'a' appears twice"),
        ("a: *missing", 1, "no complete anchor"),
        ("a: &self [*self]", 1, "no complete anchor"),
        ("a: {<<: 1}", 1, "merge key"),
        ("a: {{ .Values.a }}", 1, "unrendered template"),
        ("a: !!int x", 1, "not a !!int"),
        ("é: é\nb: \x01", 2, "not valid YAML"),
        ("a: 1\nb: \ud800", 2, "not valid YAML"),
    ],
)
def test_mistakes_name_their_line_and_cause(text, line, cause):
    with pytest.raises(YamlError) as caught:
        load_all(text)
    assert caught.value.line == line
    assert cause in str(caught.value)


def ladder(rungs, rung):
    return "k0: &k0 [x]\n" + "".join(f"k{n}: &k{n} {rung.replace('@', f'*k{n - 1}')}\n" for n in range(1, rungs))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param("[" * 100_000, "nesting", id="brackets"),
        pytest.param(ladder(100, "[[@]]"), "nesting", id="nesting through aliases"),
        pytest.param(ladder(12, "[@, @, @, @, @, @, @, @, @]"), "aliases expand", id="doubling lists"),
        pytest.param(f"a: &a {'x' * 1_000_000}\nb: [{'*a, ' * 1000}]", "aliases expand", id="a long scalar"),
    ],
)
def test_explosive_input_is_refused(text, limit):
    with pytest.raises(YamlError, match=limit):
        load_all(text)


def test_size_and_value_limits():
    with pytest.raises(YamlError, match="larger than the limit"):
        decode(bytes(yamltext.MAX_SIZE + 1))
    with pytest.raises(YamlError, match="limit of 3 values"):
        list(parse("[1, 2, 3]", max_values=3))
