"""Plain JSON values. They are shared freely between requests, so nothing may change one in place."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[str | int, ...]
T = TypeVar("T")

MAX_DEPTH = 200

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
sorted_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def utf8(text: str) -> bytes:
    """Encode JSON text. Half a surrogate pair, which JavaScript can produce, becomes its JSON escape."""
    return text.encode("utf-8", "backslashreplace")


def parsed(text: Json) -> Json:
    """The value that JSON text stands for. Anything else comes back as it is."""
    if not isinstance(text, str):
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if len(text) > MAX_DEPTH and too_deep(value) else value


def too_deep(value: Json) -> bool:
    level: list[Json] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


def objects(value: Json) -> list[Object]:
    """The objects in what ought to be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def dig(value: Json, *keys: str) -> Json:
    """A nested field, or None where the value has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def without(value: Object, *keys: str) -> Object:
    return {key: field for key, field in value.items() if key not in keys}


def map_strings(value: Json, change: Callable[[str], Json]) -> Json:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_strings(field, change) for key, field in value.items()}
    if isinstance(value, list):
        return [map_strings(each, change) for each in value]
    return value


def strings(value: Json, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, (dict, list)):
        for key, field in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings(field, (*path, key))


def dotted(path: Path) -> str:
    """Write a path as `tools[1].name`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


class ByIdentity(Generic[T]):
    """Remembers a function's result for each object, so that resent history is worked on once."""

    def __init__(self, compute: Callable[[Json], T]) -> None:
        self._compute = compute
        self._results: dict[int, T] = {}
        self._alive: list[Json] = []  # An id is unique only while its object lives.

    def __call__(self, value: Json) -> T:
        if id(value) not in self._results:
            self._alive.append(value)
            self._results[id(value)] = self._compute(value)
        return self._results[id(value)]

    def each(self, values: list[Json]) -> list[T]:
        known = self._results
        return [known[key] if (key := id(value)) in known else self(value) for value in values]
