"""Where a cassette still holds secrets, and of what kind. Never their values."""

from collections.abc import Iterator

from harness._cassette.model import Cassette
from harness._protocol.json import Json, Path, dotted
from harness._secrets.placeholders import ANY, PLACEHOLDER, name_and_digest
from harness._secrets.redactor import Redactor


def findings(cassette: Cassette, redactor: Redactor) -> list[str]:
    redacted, seen = redactor.cassette(cassette), set[int]()
    return [
        f"{place}{dotted(path)}: {kinds}"
        for (place, before), (_, after) in zip(_places(cassette), _places(redacted), strict=True)
        for path, kinds in _changes(before, after, (), seen)
    ]


def _places(cassette: Cassette) -> Iterator[tuple[str, Json]]:
    for number, each in enumerate(cassette.exchanges, 1):
        yield f"request {number}, ", {"path": each.request.path, "body": each.request.body}
        yield f"response {number}, ", {key: getattr(each.response, key) for key in ("headers", "body", "events")}
    yield "", {"tool_runs": cassette.tool_runs, "environment": cassette.environment}


def _changes(before: Json, after: Json, path: Path, seen: set[int]) -> Iterator[tuple[Path, str]]:
    """Where redaction put a placeholder. Resent history is reported once."""
    if before is after or before == after or id(before) in seen:
        return
    if isinstance(before, (dict, list)):
        seen.update([id(before)] if path else [])
        entries = (each.items() if isinstance(each, dict) else enumerate(each) for each in (before, after))
        for (old_key, old), (key, new) in zip(*entries, strict=False):
            yield from _changes(old_key, key, (*path, key), seen)
            yield from _changes(old, new, (*path, key), seen)
    elif after and not isinstance(after, int):
        marks = set(PLACEHOLDER.findall(str(after))) - set(PLACEHOLDER.findall(str(before)))
        kinds = sorted({name_and_digest(mark)[0].removeprefix(ANY) for mark in marks})
        yield path, f"a secret ({', '.join(kinds)})" if kinds else "part of a secret"
