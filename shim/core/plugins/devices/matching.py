"""Bipartite matching of things to takers that each want several."""

from collections.abc import Iterable, Sequence


def match(wanted: Sequence[int], things: Iterable[tuple[int, Sequence[int]]]) -> list[list[int]] | None:
    """What each taker gets, or None if they cannot all be served. Each thing comes with its possible takers.

    A thing is passed over only if it cannot join those before it, so things in order of cost give the cheapest answer.
    """
    held: list[list[tuple[int, Sequence[int]]]] = [[] for _ in wanted]
    missing = sum(wanted)
    full: dict[int, None] = {}  # takers from which no chain of handovers leads to one with room
    for thing in things:
        if not missing:
            break
        missing -= _seat(thing, wanted, held, full)
    return None if missing else [[thing for thing, _ in things] for things in held]


def _seat(
    thing: tuple[int, Sequence[int]],
    wanted: Sequence[int],
    held: list[list[tuple[int, Sequence[int]]]],
    full: dict[int, None],
) -> bool:
    """Search breadth first for a taker with room, each on the way handing one thing on to the next."""
    source: dict[int, tuple[int, int] | None] = {taker: None for taker in thing[1] if taker not in full}
    queue = list(source)
    for taker in queue:
        if len(held[taker]) < wanted[taker]:
            while handover := source[taker]:
                giver, index = handover
                held[taker].append(held[giver].pop(index))
                taker = giver
            held[taker].append(thing)
            return True
        for index, (_, others) in enumerate(held[taker]):
            for other in others:
                if other not in source and other not in full:
                    source[other] = taker, index
                    queue.append(other)
    full.update(dict.fromkeys(queue))
    return False
