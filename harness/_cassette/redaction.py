"""Takes secrets out of recordings, requests and messages."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from harness._cassette.cassette import Cassette
from harness._protocol.exchange import Exchange, Request
from harness._protocol.placeholders import placeholder
from harness._protocol.values import ByIdentity, Json, dotted, strings

_NAME = r"(?i)key$|token$|secret|password|authorization|cookie|organization|project|session"


class Redactor:
    def __init__(self, patterns: Sequence[str] = (), environ: Mapping[str, str] | None = None) -> None:
        self._patterns = [re.compile(each) for each in patterns]
        self._known: dict[str, str] = {}
        self._redacted = ByIdentity(self._redact)
        self.learn_environment(os.environ if environ is None else environ)

    def learn(self, value: str, name: str) -> None:
        if len(value) >= 8 and not value.isalpha() and value not in self._known:
            self._known[value] = placeholder(name)
            self._redacted = ByIdentity(self._redact)

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        self.learn_response(environ.items())

    def learn_request(self, url: str, headers: Iterable[tuple[str, str]]) -> None:
        self.learn_response(headers)
        if (host := urlsplit(url).hostname or "").endswith(".azure.com"):
            self.learn(host, "host")

    def learn_response(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if re.search(_NAME, name):
                self.learn(value.removeprefix("Bearer "), name)

    def cassette(self, cassette: Cassette) -> Cassette:
        return replace(cassette, exchanges=self.exchanges(cassette.exchanges), tool_runs=self.value(cassette.tool_runs))

    def exchanges(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        return [
            replace(
                each,
                request=self.request(each.request),
                response=replace(
                    each.response, body=self.value(each.response.body), events=self.value(each.response.events)
                ),
            )
            for each in exchanges
        ]

    def request(self, request: Request) -> Request:
        return Request(request.method, self.text(request.path), self.value(request.body))

    def value(self, value: Json) -> Json:
        return self._redacted(value)

    def text(self, text: str) -> str:
        redacted = text
        for secret, mark in self._known.items():
            redacted = redacted.replace(secret, mark)
        for pattern in self._patterns:
            redacted = pattern.sub(placeholder("pattern"), redacted)
        return text if redacted == text else redacted

    def findings(self, cassette: Cassette) -> list[str]:
        bodies = [[each.request.body, each.response.body] for each in cassette.exchanges]
        return [f"{dotted(path)}: a secret" for path, text in strings(bodies) if self.text(text) != text]

    def _redact(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            fields = {key: self.value(field) for key, field in value.items()}
            return value if fields == value else fields
        if isinstance(value, list):
            entries = [self.value(each) for each in value]
            return value if entries == value else entries
        return value
