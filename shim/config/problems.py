"""What is wrong with a queue configuration, and where."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from shim.util.text import printable, shorten

MAX_PROBLEMS = 1000  # of each severity


class Severity(Enum):
    ERROR = auto()  # YuniKorn's validation rejects the document
    UNLOADABLE = auto()  # it passes that validation, but has no meaning that could be loaded
    WARNING = auto()


@dataclass(frozen=True)
class Problem:
    line: int | None
    queue: str  # the queue's path, or empty
    message: str

    def __str__(self) -> str:
        place = ", ".join(f"{label} {value}" for label, value in (("line", self.line), ("queue", self.queue)) if value)
        return printable(f"{place}: {self.message}" if place else self.message)


class Findings:
    """The problems of one document, without repeats."""

    def __init__(self) -> None:
        self._problems: dict[Severity, dict[Problem, None]] = {severity: {} for severity in Severity}

    @property
    def errors(self) -> tuple[Problem, ...]:
        """Empty exactly when YuniKorn's validation passes the document."""
        return self.of(Severity.ERROR)

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return self.of(Severity.UNLOADABLE, Severity.WARNING)

    @property
    def obstacles(self) -> tuple[Problem, ...]:
        """The errors and warnings that keep the document from loading."""
        return self.of(Severity.ERROR, Severity.UNLOADABLE)

    def error(self, line: int | None, message: str) -> None:
        self.add(Severity.ERROR, Problem(line, "", message))

    def warn(self, line: int | None, message: str) -> None:
        self.add(Severity.WARNING, Problem(line, "", message))

    def add(self, severity: Severity, problem: Problem) -> None:
        problems = self._problems[severity]
        if len(problems) >= MAX_PROBLEMS:
            problem = Problem(None, "", f"only the first {MAX_PROBLEMS} problems are listed")
        problems[problem] = None

    def accepts_more(self, severity: Severity) -> bool:
        """Whether one more problem would be noticed; suggestions are too slow to work out in vain."""
        return len(self._problems[severity]) <= MAX_PROBLEMS

    def of(self, *severities: Severity) -> tuple[Problem, ...]:
        problems = (problem for severity in severities for problem in self._problems[severity])
        return tuple(sorted(problems, key=lambda problem: (problem.line is None, problem.line)))


def quote(text: str) -> str:
    return repr(shorten(text, 80))


def suggestion(word: str, known: Collection[str], cutoff: float = 0.7) -> str:
    """The end of a message, naming the known word that was probably meant; empty if none is close."""
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:80].lower(), by_lower_case, n=1, cutoff=cutoff)
    return f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""
