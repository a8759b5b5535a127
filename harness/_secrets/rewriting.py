"""Edits each text in JSON values, in the JSON inside their strings, and in streams."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import cache
from operator import is_

from harness._protocol.exchange import Event, Exchange
from harness._protocol.json import STRING_OR_NUMBER, Json, compact, dig, parsed
from harness._secrets import streams
from harness._secrets.streams import Edit, applied


def inner_json(text: str) -> Json:
    """What a text holds if it is JSON with strings in it. Otherwise the text itself."""
    return parsed(text) if text.lstrip().startswith(("{", "[", '"')) else text


class Rewriter:
    """What needs no edit comes back as the same object, so that shared history stays shared."""

    def __init__(self, edits_of: Callable[[str, str], list[Edit]], whole: Container[str]) -> None:
        self._edits_of = edits_of  # Given a field's key and its text. In a list, the key is the entry before.
        self._whole = whole  # Texts that are not taken apart, although they may be JSON.
        self._done: dict[int, tuple[Json, Json]] = {}  # An id is unique only while its object lives.
        self._clean: dict[str, Json] = {}  # The last under each key. Each response echoes the request's tools.
        self._edits = cache(self._edits_in)

    def value(self, value: Json, key: Json = "") -> Json:
        key = key if isinstance(key, str) else ""
        if isinstance(value, (dict, list)):
            if id(value) not in self._done:
                self._done[id(value)] = value, value if value == self._clean.get(key) else self._container(value, key)
                self._clean[key] = value if self._done[id(value)][1] is value else None
            return self._done[id(value)][1]
        if isinstance(value, Exchange):
            return self._exchange(value)
        if isinstance(value, bytes):
            text = value.decode(errors="surrogateescape")
            return value if (new := self.value(text)) is text else new.encode(errors="surrogateescape")
        is_text = isinstance(value, str) or (type(value) is int and value > 999)
        edits = is_text and self._edits(str(value), key)
        return applied(str(value), edits) if edits else value

    def _container(self, node: Json, key: str) -> Json:
        if key == "logprobs":
            return dig(streams.edited([{key: node}], self._edits)[0], key)
        if isinstance(node, list):
            entries = list(map(self.value, node, ["", *node]))
            return node if all(map(is_, entries, node)) else entries
        keys, fields = list(map(self.value, node)), list(map(self.value, node.values(), node))
        return node if all(map(is_, keys + fields, [*node, *node.values()])) else dict(zip(keys, fields, strict=True))

    def _exchange(self, exchange: Exchange) -> Exchange:
        request, response = exchange.request, exchange.response
        events = streams.edited(list(map(self._apart_from_pieces, response.events or ())), self._edits)
        path, body, headers, answer = new = self.value(
            old := [request.path, request.body, response.headers, response.body]
        )
        if new is old and all(map(is_, events, response.events or ())):
            return exchange
        response = replace(response, headers=headers, body=answer, events=response.events and events)
        return replace(exchange, request=replace(request, path=path, body=body), response=response)

    def _apart_from_pieces(self, event: Event) -> Json:
        new = self.value(rest := streams.without_pieces(event))
        return event if new is rest else new if rest is event else event | new

    def _edits_in(self, text: str, key: str = "") -> list[Edit]:
        """In JSON, each string is read once it is decoded, so that no escape hides a part and no quote is lost."""
        if text in self._whole or inner_json(text) is text:
            return self._edits_of(key, text)
        edits, value = list[Edit](), key
        for literal in STRING_OR_NUMBER.finditer(text):
            is_string = literal[0].startswith('"')
            key, value = value, json.loads(literal[0]) if is_string else literal[0]
            if (is_string or (value.isdigit() and len(value) > 3)) and (found := self._edits(value, key)):
                edits += _escaped(literal, found) if is_string else [(*literal.span(), compact(applied(value, found)))]
        return edits


def _escaped(literal: re.Match[str], edits: list[Edit]) -> Iterator[Edit]:
    """From edits of a JSON string's value to edits of the text that holds it."""
    escapes, offsets = [], [literal.start() + 1]
    for escape in re.finditer(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.", literal[0]):
        escapes.append(literal.start() + escape.start() - offsets[-1])
        offsets.append(offsets[-1] + len(escape[0]) - 1)
    for start, end, new in edits:
        yield start + offsets[bisect_left(escapes, start)], end + offsets[bisect_left(escapes, end)], compact(new)[1:-1]
