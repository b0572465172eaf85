"""Regular expression functions, metered as they run because a pattern's text says little about its cost."""

import re
from typing import Any

from shim.cel import tree
from shim.cel.callbacks import Callback
from shim.util.regex import compile_regex

MAX_WORK = 10_000_000
_MAX_PROGRAM_BYTES = 1 << 20
# A unit of work is one instruction of a pattern run over one character.
_WORK_TO_PARSE_CHAR = 500
_WORK_TO_PARSE_CLASS = 100_000
_WORK_TO_COMPILE_INSTRUCTION = 100
# A named class, or a range that ends beyond ASCII: either can stand for thousands of letters to fold and sort.
_UNICODE_CLASS = re.compile(r"\\[pP]|-(?:\\x\{|[^\x00-\x7f])")


class Patterns:
    """Holds the allowance of the evaluation that is under way."""

    def __init__(self) -> None:
        self._compiled: dict[str, Any] = {}
        self.work = 0

    def reset(self) -> None:
        self._compiled.clear()
        self.work = 0

    def callbacks(self) -> list[Callback]:
        return [
            Callback(tree.MATCHES, ("string", "string"), "bool", self._matches),
            Callback(".find", ("string", "string"), "string", self._find),
            Callback(".findAll", ("string", "string"), "list<string>", self._find_all),
            Callback(".findAll", ("string", "string", "int"), "list<string>", self._find_all),
        ]

    def _matches(self, text: str, pattern: str) -> bool:
        return bool(self._find_all(text, pattern, 1))

    def _find(self, text: str, pattern: str) -> str:
        return "".join(self._find_all(text, pattern, 1))

    def _find_all(self, text: str, pattern: str, limit: int = -1) -> list[str]:
        program = self._compile(pattern)
        matches = program.finditer(text)
        found: list[str] = []
        previous_end = -1
        while len(found) != limit:
            self._charge(program.programsize * (len(text) + 1))
            if (match := next(matches, None)) is None:
                break
            # Go, unlike Python, skips an empty match that touches the one before.
            if match.end() != previous_end:
                found.append(match.group())
            previous_end = match.end()
        return found

    def _compile(self, pattern: str) -> Any:
        if pattern not in self._compiled:
            classes = len(_UNICODE_CLASS.findall(pattern))
            self._charge(len(pattern) * _WORK_TO_PARSE_CHAR + classes * _WORK_TO_PARSE_CLASS)
            try:
                program = compile_regex(pattern, max_bytes=_MAX_PROGRAM_BYTES, captures=False)
            except ValueError as error:
                self._charge(MAX_WORK // 4)
                raise ValueError(f"invalid regular expression: {error}") from None
            self._charge(program.programsize * _WORK_TO_COMPILE_INSTRUCTION)
            self._compiled[pattern] = program
        return self._compiled[pattern]

    def _charge(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise ValueError(f"regular expressions cost more than the limit of {MAX_WORK:,}: use simpler ones")
