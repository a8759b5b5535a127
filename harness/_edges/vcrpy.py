"""Every use of vcrpy. Its stubs turn each HTTP library's requests and responses into one form, and a run answers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from http.client import responses as reasons
from typing import Any

from vcr.cassette import Cassette
from vcr.patch import patch_cassette
from vcr.record_mode import RecordMode
from vcr.stubs import httpx_stubs

from harness._edges.interceptor import Interceptor, current
from harness._protocol.values import compact
from harness._protocol.wire import write_body

# Tells the transport how a response ends. The app never sees it.
ENDING_HEADER = "x-harness-ending"


class _RunAsCassette(Cassette):  # type: ignore[misc]
    """Stores nothing: the current run decides."""

    def __init__(self) -> None:
        # The harness hooks httpx's network transports itself, to leave mocks alone and to pass streams on as they come.
        super().__init__("responses-harness", record_mode=RecordMode.ALL, skip_patchers=("httpx", "httpx2"))

    def filter_request(self, request: Any) -> Any:
        return request if _claimant(request) else None

    def can_play_response_for(self, request: Any) -> bool:
        return bool((run := _claimant(request)) and run.offline)

    def play_response(self, request: Any) -> dict[str, Any]:
        run = current()
        assert run is not None
        response = run.replay(request.method, request.uri, _headers(request), _content(request))
        headers = {name: [value] for name, value in response.headers.items()}
        if response.ending != "complete":
            headers[ENDING_HEADER] = [f"{response.ending} {'at once' if response.events is None else 'after the body'}"]
        status = {"code": response.status, "message": reasons.get(response.status, "")}
        return {"status": status, "headers": headers, "body": {"string": write_body(response)}}

    def append(self, request: Any, response: dict[str, Any]) -> None:
        if run := _claimant(request):
            from harness._cassette.importing.compression import decoded
            from harness._cassette.importing.limits import Allowance

            headers = [(name.lower(), value) for name, values in response["headers"].items() for value in values]
            content = response["body"].get("string", b"")
            content = decoded(content, dict(headers).get("content-encoding", ""), Allowance(len(content)))
            capture = run.record(request.method, request.uri, _headers(request), _content(request))
            capture.whole(response["status"]["code"], headers, content)

    _append_filtered_request = append


class _AlreadyClaimed(_RunAsCassette):
    def can_play_response_for(self, request: Any) -> bool:
        return True


_for_httpx = _AlreadyClaimed()


def httpx_player(httpx: Any) -> Callable[..., Any]:
    """`(transport, request) -> response`, from the current run."""
    return httpx_stubs.vcr_handle_request(lambda: _for_httpx, _never_sent, httpx)  # type: ignore[no-any-return]


def async_httpx_player(httpx: Any) -> Callable[..., Any]:
    return httpx_stubs.vcr_handle_async_request(lambda: _for_httpx, _never_sent, httpx)  # type: ignore[no-any-return]


def other_libraries() -> AbstractContextManager[object]:
    """Intercept requests, urllib3, http.client, aiohttp and the rest that vcrpy knows."""
    return patch_cassette(_RunAsCassette())  # type: ignore[no-any-return]


def _never_sent(*arguments: object) -> None:
    raise AssertionError("A replayed request has no way to the network.")


def _claimant(request: Any) -> Interceptor | None:
    run = current()
    return run if run and run.claims(request.method, request.uri, _headers(request)) else None


def _headers(request: Any) -> dict[str, str]:
    return {name.lower(): str(value) for name, value in request.headers.items()}


def _content(request: Any) -> bytes:
    body = request.body
    if isinstance(body, (dict, list)):
        return compact(body).encode()  # aiohttp's `json=`, which vcrpy passes on unserialised.
    return request.body_bytes or b""
