"""Puts off loading a bundle of CA certificates until a connection needs it.

Each new client spends about 20 ms on that, and a replay never connects. The context stays the client's own, with
the same settings, and trusts nobody until the same file has been loaded.
"""

import os
import ssl
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from harness._edges.patching import Patches

# A smaller file is quick to load, and may be a temporary one that is gone by the time of the connection.
_BUNDLE_BYTES = 50_000
_NEED_CERTIFICATES = ("wrap_socket", "wrap_bio", "get_ca_certs", "cert_store_stats")
_lock = threading.Lock()


def install(patches: Patches) -> None:
    patches.wrap(ssl.SSLContext, "load_verify_locations", _deferred)


def _deferred(load: Callable[..., None]) -> Callable[..., None]:
    def load_verify_locations(context: Any, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        plain_client = type(context) is ssl.SSLContext and context.protocol == ssl.PROTOCOL_TLS_CLIENT
        if not plain_client or cadata or "wrap_bio" in vars(context) or not _is_bundle(cafile):
            load(context, cafile, capath, cadata)
            return
        load_now = partial(load, cafile=os.path.abspath(cafile), capath=capath)
        for name in _NEED_CERTIFICATES:
            setattr(context, name, partial(_after_loading, context, load_now, name))

    return load_verify_locations


def _is_bundle(cafile: Any) -> bool:
    return cafile is not None and os.path.isfile(cafile) and os.path.getsize(cafile) > _BUNDLE_BYTES


def _after_loading(context: Any, load: Callable[..., None], name: str, /, *arguments: Any, **named: Any) -> Any:
    with _lock:
        if name in vars(context):
            load(context)
            for each in _NEED_CERTIFICATES:
                delattr(context, each)
    return getattr(context, name)(*arguments, **named)
