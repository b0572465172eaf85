"""Pauses between retries."""

import random


class Backoff:
    """Doubles from `first` to `most` seconds. Each pause is cut by up to half, so that retries drift apart."""

    def __init__(self, first: float, most: float) -> None:
        self._first = min(first, most)
        self._most = most
        self._ceiling = self._first

    def next(self) -> float:
        pause = random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * 2, self._most)
        return pause

    def reset(self) -> None:
        self._ceiling = self._first
