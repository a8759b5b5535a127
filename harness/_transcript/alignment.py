"""Lines up two sequences, in time that stays close to linear however long or repetitive they are."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import TypeAlias

Pair: TypeAlias = tuple[int, int]

_SMALL = 2_500  # difflib finds the most natural alignment, but is cubic at worst.
_MAX_DEPTH = 8


def matches(old: Sequence[Hashable], new: Sequence[Hashable], depth: int = 0) -> list[Pair]:
    """Positions of equal elements, rising on both sides."""
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    tail = next((at for at in range(shortest - head) if old[-1 - at] != new[-1 - at]), shortest - head)
    middle = _middle(old[head : len(old) - tail], new[head : len(new) - tail], depth)
    return [
        *((at, at) for at in range(head)),
        *((left + head, right + head) for left, right in middle),
        *((len(old) - back, len(new) - back) for back in range(tail, 0, -1)),
    ]


def gaps(pairs: list[Pair], old_length: int, new_length: int) -> Iterator[tuple[range, range, Pair | None]]:
    """Each pair with the unmatched positions before it, and at the end those that are left."""
    left = right = 0
    for pair in pairs:
        yield range(left, pair[0]), range(right, pair[1]), pair
        left, right = pair[0] + 1, pair[1] + 1
    yield range(left, old_length), range(right, new_length), None


def _middle(old: Sequence[Hashable], new: Sequence[Hashable], depth: int) -> Iterator[Pair]:
    if not old or not new:
        return
    if len(old) * len(new) <= _SMALL:
        for left, right, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
            yield from ((left + at, right + at) for at in range(size))
        return
    anchors = _anchors(old, new)
    for lefts, rights, anchor in gaps(anchors, len(old), len(new)):
        if anchors and lefts and rights and depth < _MAX_DEPTH:
            inner = matches(old[lefts.start : lefts.stop], new[rights.start : rights.stop], depth + 1)
            yield from ((left + lefts.start, right + rights.start) for left, right in inner)
        if anchor:
            yield anchor


def _anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    """Patience sorting, on the elements that each side has once, or failing that on first with first and so on."""
    old_counts, new_counts = Counter(old), Counter(new)
    unique = {each for each, count in old_counts.items() if count == 1 == new_counts[each]}
    places: dict[Hashable, list[int]] = {}
    for at in reversed(range(len(new))):
        if not unique or new[at] in unique:
            places.setdefault(new[at], []).append(at)
    piles: list[Pair] = []
    before: dict[Pair, Pair | None] = {}
    for left, each in enumerate(old):
        if places.get(each):
            pair = left, places[each].pop()
            pile = bisect_left(piles, pair[1], key=lambda top: top[1])
            before[pair] = piles[pile - 1] if pile else None
            piles[pile : pile + 1] = [pair]
    chain = piles[-1:]
    while chain and (earlier := before[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]
