"""In replay, every azure-identity credential gives a stand-in token and asks nobody."""

from collections.abc import Callable
from functools import cache, partial
from inspect import iscoroutinefunction
from typing import Any

from harness._edges.interceptor import current
from harness._edges.patching import Patches
from harness._protocol.stand_in import STAND_IN

_TOKEN_TYPES = {"get_token": "AccessToken", "get_token_info": "AccessTokenInfo"}


def install(patches: Patches) -> None:
    for module in ("azure.identity", "azure.identity.aio"):
        patches.when_imported(module, partial(_hook, patches))


def _hook(patches: Patches, module: Any) -> None:
    for owner, name in _token_methods(module):
        patches.wrap(owner, name, partial(_standing_in, name))


@cache
def _token_methods(module: Any) -> set[tuple[type, str]]:
    classes = [getattr(module, name) for name in module.__all__ if name.endswith("Credential")]
    return {
        (next(base for base in each.__mro__ if name in vars(base)), name)
        for each in classes
        for name in _TOKEN_TYPES
        if hasattr(each, name)
    }


@cache
def _standing_in(name: str, get_token: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in() -> Any:
        from azure.core import credentials

        # It has expired already, so a provider that caches tokens asks again before its next request.
        run = current()
        return getattr(credentials, _TOKEN_TYPES[name])(f"{STAND_IN}-token", 0) if run and run.offline else None

    def get(*arguments: Any, **named: Any) -> Any:
        return stand_in() or get_token(*arguments, **named)

    async def get_async(*arguments: Any, **named: Any) -> Any:
        return stand_in() or await get_token(*arguments, **named)

    return get_async if iscoroutinefunction(get_token) else get
