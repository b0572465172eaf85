"""How preferences are weighed against each other: each is scaled to 0-100 over the nodes left, as in kube-scheduler."""

import numpy as np

from shim.core.plugins.candidates import Candidates, Scores, Tier

BEST = 100

NODE_AFFINITY_WEIGHT = 2
POD_AFFINITY_WEIGHT = 2
SPREAD_WEIGHT = 2
TAINT_WEIGHT = 3


def prefer_high(candidates: Candidates, weight: int, amounts: Scores) -> None:
    """Score each node by its share of the highest amount. A negative weight avoids high amounts instead."""
    if highest := amounts.max(initial=0, where=candidates.mask):
        candidates.score(Tier.PREFERENCE, weight * np.floor(BEST * amounts / highest))
