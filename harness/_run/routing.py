"""Decides whose a request is: the deployment's, a listed host's, or none of the harness's business."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from harness._protocol.wire import RESPONSES_PATH, is_token_request, split_url

# Other services have paths such as /conversations/42 too.
_UNMISTAKABLE = re.compile(r"/(?:resp|conv)_|/responses/(?:compact|input_tokens)$|(?:/openai|/v1)/responses")
_split = lru_cache(maxsize=256)(split_url)


class Router:
    def __init__(self, record_hosts: Iterable[str], allow_hosts: Iterable[str]) -> None:
        self.record_hosts = [host.lower() for host in record_hosts]
        self._allow_hosts = [host.lower() for host in allow_hosts]
        self._bases: set[str] = set()

    def path(self, method: str, url: str, headers: Mapping[str, str]) -> str | None:
        """What a cassette calls a request, or None if it has no place in one."""
        parts = urlsplit(url)
        base, path = _split(url)
        # The SDK's generator marks each request, whatever user agent a framework gives it.
        from_sdk = "x-stainless-lang" in headers and "anthropic-version" not in headers
        if RESPONSES_PATH.search(parts.path):
            creates = (method, path.partition("?")[0]) == ("POST", "/responses") and "json" in headers.get(
                "content-type", ""
            )
            if from_sdk or creates or base in self._bases or _UNMISTAKABLE.search(parts.path):
                self._bases.add(base)
                return path
        host = parts.hostname or ""
        if is_token_request(url) or (base not in self._bases and self.lets_through(host, parts.port)):
            return None
        if from_sdk or (base in self._bases and urlsplit(base).path):
            return path
        return url if self.is_listed(host, parts.port) else None

    def is_listed(self, host: str, port: int | None) -> bool:
        return _matches(host, port, self.record_hosts)

    def lets_through(self, host: str, port: int | None) -> bool:
        return _matches(host, port, self._allow_hosts)


def _matches(host: str, port: int | None, patterns: list[str]) -> bool:
    names = [host.lower(), *(f"{host.lower()}:{each}" for each in ([port] if port else [80, 443]))]
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
