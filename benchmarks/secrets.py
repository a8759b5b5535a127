"""How many real source files redaction changes, and how its time grows."""

import json
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path

import openai

from benchmarks.timing import ms, seconds
from harness._secrets.redactor import Redactor

MEGABYTES = (0.2, 2)
KEY = "Zq8vLm2Xr7Tn4Kp9Wd3Yb6Hs"


def source_files() -> list[Path]:
    """Of the standard library and the installed packages. Tests are left out: they hold passwords."""
    roots = Path(sysconfig.get_path("stdlib")), Path(openai.__file__).parent.parent
    return [path for root in roots for path in root.rglob("*.py") if "test" not in str(path.relative_to(root))]


def repeated(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit))


def numbered(unit: Callable[[int], str]) -> Callable[[int], str]:
    return lambda size: "".join(map(unit, range(size // len(unit(100_000)))))


def rows(size: int) -> str:
    ids = range(100_000, 100_000 + size // 66)  # Of one length, so that a row is the same work at any size.
    return json.dumps([{"id": each, "key": f"sku-{each}", "note": f"Item {each} is in"} for each in ids])


TEXTS = {
    "prose": repeated("The parcel left the depot on Monday, and is due by noon.\n"),
    "source code": repeated(Path(json.__file__).with_name("encoder.py").read_text()),
    "JSON rows": rows,
    "a new secret on each line": numbered(lambda each: f"The API key of account {each} is: {KEY}{each}\n"),
    "telling words": repeated("password token secret "),
    "open quotes": repeated('password="'),
    "starts of formats": repeated("sk-eyJ://a:@-----BEGIN sig=curl $2b$"),
    "one word": repeated("key1"),
    "backslashes": repeated("\\\\\\pw"),
    "table headers": repeated("user,password\n(a,token)"),
}


def untouched(scratch, seed, rounds):
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in source_files()]
    yield "Source files", "Changed by redaction"
    yield f"{len(texts):,}", sum(Redactor(environ={}).text(text) != text for text in texts)


def redaction(scratch, seed, rounds):
    yield "Text to redact", *(f"{each} MB" for each in MEGABYTES)
    for name, make in TEXTS.items():
        texts = (make(int(megabytes * 1e6)) for megabytes in MEGABYTES)
        actions = (partial(Redactor(environ={"SHOP_API_KEY": KEY[::-1]}).text, text) for text in texts)
        yield name, *(ms(seconds(action), 0) for action in actions)
