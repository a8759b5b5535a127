"""Turns the hooks on for the first session that starts, and off after the last one ends."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from harness._intercept import (
    azure_core,
    certificates,
    credentials,
    guard,
    httpx,
    plain_json,
    retries,
    tracing,
    websocket,
)
from harness._intercept.interceptor import Interceptor, active, reserved
from harness._intercept.patches import Patcher
from harness._intercept.vcrpy_switch import vcrpy

_HOOKED = (httpx, websocket, azure_core, guard, credentials, retries, certificates, plain_json, tracing)
_hooks = Patcher(*(each.PATCHES for each in _HOOKED))


@contextmanager
def intercepting(session: Interceptor, senders: Container[object] | None = None) -> Iterator[None]:
    """With `senders`, the session is asked by those tasks and threads, and by no others."""
    with _known(session) if senders is None else _known_to(senders, session), _hooks:
        if session.router.record_hosts:
            vcrpy.turn_on()
        yield


@contextmanager
def _known(session: Interceptor) -> Iterator[None]:
    active.append(session)
    try:
        yield
    finally:
        active.remove(session)
        vcrpy.turn_off_if_unused()


@contextmanager
def _known_to(senders: Container[object], session: Interceptor) -> Iterator[None]:
    reserved[session] = senders
    try:
        yield
    finally:
        del reserved[session]
        vcrpy.turn_off_if_unused()
