"""The live deployment that `.client` records from, as the environment describes it."""

import asyncio
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import openai

from harness._protocol.stand_in import STAND_IN
from harness._run.environment import MODEL_VARIABLE, STAND_IN_ENDPOINT, can_go_live, setting

ENTRA_SCOPE = "https://cognitiveservices.azure.com/.default"
_AZURE_API_PATH = re.compile(r"(/openai(/v1)?)?/*$")


@dataclass(frozen=True)
class Deployment:
    base_url: str = field(repr=False)
    key: str | None = field(repr=False)  # None for Entra ID.

    def client(self) -> openai.OpenAI:
        return openai.OpenAI(base_url=self.base_url, api_key=self.key or entra_token)

    def async_client(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(base_url=self.base_url, api_key=self.key or partial(asyncio.to_thread, entra_token))


NOWHERE = Deployment(f"{STAND_IN_ENDPOINT}/openai/v1/", STAND_IN)


def live_deployment() -> Deployment | None:
    if endpoint := setting("AZURE_OPENAI_ENDPOINT"):
        return Deployment(_AZURE_API_PATH.sub("", endpoint) + "/openai/v1/", setting("AZURE_OPENAI_API_KEY"))
    if key := setting("OPENAI_API_KEY"):
        return Deployment(setting("OPENAI_BASE_URL") or "https://api.openai.com/v1/", key)
    return None


def missing_settings() -> list[str]:
    """A line for each setting that recording needs and lacks."""
    missing = []
    if not can_go_live():
        missing.append(
            "AZURE_OPENAI_ENDPOINT for Azure (with AZURE_OPENAI_API_KEY, or else Entra ID), "
            "or OPENAI_API_KEY (with OPENAI_BASE_URL, if it is not OpenAI's own)"
        )
    if setting(MODEL_VARIABLE) is None:
        missing.append(f"{MODEL_VARIABLE}, the name of the deployment or model")
    return missing


def entra_token() -> str:
    identity = frozenset(pair for pair in os.environ.items() if pair[0].startswith(("AZURE_", "IDENTITY_", "MSI_")))
    return _token_provider(identity)()


@cache
def _token_provider(identity: frozenset[tuple[str, str]]) -> Callable[[], str]:
    """One for all tests with the same identity, since signing in can take seconds."""
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    return get_bearer_token_provider(DefaultAzureCredential(), ENTRA_SCOPE)
