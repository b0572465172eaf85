"""A pod that uses a field which ykshim does not implement waits, rather than being placed as if it were absent."""

import numpy as np

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.plugin import Plugin
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Node
from shim.model.rules import IGNORE_UNKNOWN_FIELDS


class UnknownFields(Plugin):
    def applies_to(self, ask: Ask) -> bool:
        return bool(ask.rules.unknown_field)

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        field = ask.rules.unknown_field
        text = (
            f"the pod uses {field}, which this version of ykshim does not implement; "
            f"to schedule it anyway, annotate it with {IGNORE_UNKNOWN_FIELDS}=true, "
            f"or run ykshim with --ignore-field={field.rpartition('.')[2]}"
        )
        cause = Cause("unknown-field", text)
        candidates.keep(np.zeros_like(candidates.mask), cause)
        candidates.block(cause)

    def admits(self, ask: Ask, node: Node) -> bool:
        return False
