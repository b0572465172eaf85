"""Pauses between retries."""

import random
import zlib


class Backoff:
    """Doubles from `first` to `most` seconds. Each pause is cut by up to half, so that retries drift apart."""

    def __init__(self, first: float, most: float, seed: str | None = None) -> None:
        """With a seed, the cuts follow from it alone, so that a replay pauses alike."""
        self._seed = seed
        self._first = min(first, most)
        self._most = most
        self._ceiling = self._first

    def next(self) -> float:
        cut = random.random() if self._seed is None else zlib.crc32(f"{self._ceiling}{self._seed}".encode()) / 2**32
        pause = self._ceiling * (1 - cut / 2)
        self._ceiling = min(self._ceiling * 2, self._most)
        return pause

    def reset(self) -> None:
        self._ceiling = self._first
