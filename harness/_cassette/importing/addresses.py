"""Tells whom a recorded request was for."""

import re
from urllib.parse import quote, urlsplit

from harness._cassette.importing.layouts import Interaction
from harness._protocol.exchange import Response
from harness._protocol.values import Json, dig, objects
from harness._protocol.wire import RESPONSES_PATH, is_openai_host, is_token_request, split_url

_SDK = re.compile(r"(?:Async)?(?:Azure)?OpenAI/|Agents/Python")
_UNMISTAKABLE = re.compile(r"/(?:resp|conv)_|/responses/(?:compact|input_tokens)$|(?:/openai|/v1)/responses")
_TRACING_PATH = re.compile(r"/traces/ingest$|/v1/(?:traces|metrics|logs)$|/api/public/ingestion$")
_TRACING_HOST = re.compile(r"(?:\w+\.)?api\.smith\.langchain\.com|logfire[\w-]*\.pydantic\.dev")
_PATH_OF_OBJECT = {
    "response": "/responses",
    "response.compaction": "/responses/compact",
    "response.input_tokens": "/responses/input_tokens",
    "chat.completion": "/chat/completions",
    "chat.completion.chunk": "/chat/completions",
    "embedding": "/embeddings",
    "conversation": "/conversations",
    "file": "/files",
    "vector_store": "/vector_stores",
}


class Addresses:
    def __init__(self, interactions: list[Interaction]) -> None:
        self._bases = tuple({split_url(each.url)[0] + "/" for each in interactions if _is_for_responses(each)})

    def path(self, interaction: Interaction) -> str:
        """The path below the deployment's base URL, or the whole URL for another host."""
        url = interaction.url
        return split_url(url)[1] if url.startswith(self._bases) or is_openai_host(url) or _by_sdk(interaction) else url


def _is_for_responses(interaction: Interaction) -> bool:
    """Other services have paths such as /conversations/42 too."""
    path = urlsplit(interaction.url).path
    creates = interaction.method == "POST" and path.rstrip("/").endswith("/responses")
    return creates or bool(RESPONSES_PATH.search(path) and _UNMISTAKABLE.search(path))


def _by_sdk(interaction: Interaction) -> bool:
    header = interaction.request.header
    return bool(_SDK.match(header("user-agent")) or (header("x-stainless-lang") and not header("anthropic-version")))


def has_url(interaction: Interaction) -> bool:
    """Some projects replace each URL with a word such as REDACTED."""
    return "/" in interaction.url


def is_incidental(url: str) -> bool:
    """Whether a request signs in or uploads traces. Replay makes neither."""
    parts = urlsplit(url)
    traces = _TRACING_PATH.search(parts.path) or _TRACING_HOST.fullmatch(parts.hostname or "")
    return bool(traces) or is_token_request(url)


def sdk_version(interaction: Interaction) -> str | None:
    if not _SDK.match(interaction.request.header("user-agent")):
        return None
    version = interaction.request.header("x-stainless-package-version")
    return version if re.fullmatch(r"\d[\w.]*", version) else None


def path_from_bodies(method: str, sent: Json | bytes, response: Response) -> str | None:
    """The path of a request whose URL was filtered out, where what was said leaves no doubt."""
    answer = response.result or next(iter(objects(response.events)), {})
    if answer.get("object") == "list":
        answer = next(iter(objects(answer.get("data"))), {})
    path = _PATH_OF_OBJECT.get(str(answer.get("object")))
    if method == "POST" and sent is not None:
        refused = path is None and response.status >= 400 and dig(sent, "model")
        if refused and dig(sent, "messages"):
            return "/chat/completions"
        if refused and dig(sent, "input"):
            return "/embeddings" if "embedding" in str(dig(sent, "model")) else "/responses"
        return path
    if path == "/responses" and response.events is None and method in ("GET", "POST"):
        return f"/responses/{quote(str(answer.get('id')), errors='replace')}{'/cancel' if method == 'POST' else ''}"
    return None
