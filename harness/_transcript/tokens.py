"""The tokens that each turn spent."""

from typing import NamedTuple

from harness._protocol.values import Json, dig, objects
from harness._transcript.entry import Entry

COLUMNS = ("Turn", "Input", "Cached", "Output", "Reasoning")


class Spent(NamedTuple):
    turn: str
    counts: tuple[int, ...]


def tokens(entries: list[Entry]) -> list[Spent]:
    """A row for each turn that reports usage, then the total. With several conversations, a turn is such as "2.1"."""
    rows, counted, conversation = [], set(), ""
    for entry in entries:
        if entry.kind == "Conversation":
            conversation = f"{entry.title.split()[-1]}."
        for number, exchange in entry.turns.items():
            result = exchange.response.result
            # A streamed chat completion has its usage in the last chunk.
            chunks = [] if result else objects(exchange.response.events)
            usage = (chunks[-1] if chunks else result).get("usage")
            fetched_again = exchange.request.method == "GET" and str(result.get("id")) in counted
            if isinstance(usage, dict) and not fetched_again:
                counted.add(str(result.get("id")))
                rows.append(Spent(f"{conversation}{number}", _counts(usage)))
    total = tuple(map(sum, zip(*(row.counts for row in rows), strict=True)))
    return [*rows, Spent("Total", total)] if rows else []


def _counts(usage: Json) -> tuple[int, ...]:
    given, made = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    counts = (
        dig(usage, f"{given}_tokens"),
        dig(usage, f"{given}_tokens_details", "cached_tokens"),
        dig(usage, f"{made}_tokens"),
        dig(usage, f"{made}_tokens_details", "reasoning_tokens"),
    )
    return tuple(count if isinstance(count, int) else 0 for count in counts)
