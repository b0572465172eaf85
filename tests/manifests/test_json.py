"""JSON takes a faster path than YAML, with the same results."""

import pytest

from shim.manifests.reading import parse
from shim.util.errors import UserError


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"kind": "Pod",\n"kind": "Job"}', "line 2: the key 'kind' appears twice"),
        ("[" * 200 + "]" * 200, "nesting is deeper"),
        ("[" * 100_000 + "]" * 100_000, "nesting"),
        ("[" + "null," * 100 + "null]", "more than the limit of 100 values"),
        ('\n\n{"kind": "Pod"}', "f.json:3: Pod: metadata.name"),
    ],
    ids=["repeat", "deep", "deeper", "long", "line"],
)
def test_json_is_held_to_the_same_limits_as_yaml(text, cause):
    with pytest.raises(UserError, match=cause):
        parse(text, "f.json", max_values=100 if "null" in text else 10**6)
