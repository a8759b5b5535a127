"""Stand-ins for the variables that an app needs in order to build its client, on a machine that has none."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from harness._protocol.stand_in import STAND_IN

STAND_IN_ENDPOINT = f"https://{STAND_IN}.openai.azure.invalid"
MODEL_VARIABLE = "HARNESS_MODEL"
USUAL_VARIABLES = ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "OPENAI_API_KEY", "OPENAI_API_VERSION")

_CLIENT_SETTING = re.compile(
    r"\w*(OPENAI|AOAI)\w*_(KEY|ENDPOINT|URL|BASE|VERSION)|AZURE_(TENANT_ID|CLIENT_ID|CLIENT_SECRET|FEDERATED_TOKEN_FILE)"
)
_NAMES_A_MODEL = re.compile(r"\w*(MODEL|DEPLOYMENT)\w*")


def setting(name: str) -> str | None:
    value = os.environ.get(name, "").strip()
    return value if value and STAND_IN not in value else None


def can_go_live() -> bool:
    return bool(setting("AZURE_OPENAI_ENDPOINT") or setting("OPENAI_API_KEY"))


def variables_to_remember(models: Iterable[str]) -> dict[str, str | None]:
    """The names of the client's settings, and the variables that only name a model of the recording."""
    known = set(models)
    return {
        name: value if value in known else None
        for name, value in sorted(os.environ.items())
        if name != MODEL_VARIABLE
        and (_CLIENT_SETTING.fullmatch(name) or (value in known and _NAMES_A_MODEL.fullmatch(name)))
    }


def stand_in_values(remembered: Mapping[str, str | None], given: Iterable[str]) -> dict[str, str]:
    # A cassette is only data: it may not set just any variable.
    values = {name: value for name, value in remembered.items() if value and _NAMES_A_MODEL.fullmatch(name)}
    for name in (*USUAL_VARIABLES, *filter(_CLIENT_SETTING.fullmatch, remembered)):
        values[name] = _stand_in_for(name)
    return values | given_values(given)


def given_values(lines: Iterable[str]) -> dict[str, str]:
    return {name.strip(): value.strip() for name, _, value in (line.partition("=") for line in lines)}


@contextmanager
def filled_in(values: Mapping[str, str]) -> Iterator[None]:
    """Set each variable that is missing or empty."""
    before = {name: was for name in values if not (was := os.environ.get(name))}
    try:
        os.environ.update({name: values[name].replace("\0", "") for name in before})
        yield
    finally:
        for name, was in before.items():
            if os.environ.get(name) == values[name]:
                os.environ.pop(name) if was is None else os.environ.update({name: was})


def _stand_in_for(name: str) -> str:
    if name.endswith("_VERSION"):
        return "preview"
    if name.endswith("_ENDPOINT"):
        return STAND_IN_ENDPOINT
    return f"https://{STAND_IN}.invalid/v1" if name.endswith(("_URL", "_BASE")) else STAND_IN
