"""A tool loop for the Responses API with programmatic tool calling. Both example apps use it."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from azure.identity import DefaultAzureCredential, get_bearer_token_provider
from openai import OpenAI
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel, ConfigDict, ValidationError

MAX_REQUESTS = 10
Handlers = Mapping[str, Callable[..., BaseModel]]

log = logging.getLogger(__name__)


class LoopError(Exception):
    """The conversation cannot go on."""


class Closed(BaseModel):
    """A shape that strict mode accepts."""

    model_config = ConfigDict(extra="forbid", strict=True)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[Closed]
    result: type[Closed]

    def definition(self) -> Any:
        return {
            "type": "function",
            "name": self.name,
            "description": self.description,
            "strict": True,
            "parameters": self.arguments.model_json_schema(),
            "output_schema": self.result.model_json_schema(),
            "allowed_callers": ["programmatic"],
        }


@dataclass(frozen=True)
class Answer:
    text: str
    refused: bool = False


def azure_client() -> OpenAI:
    token = get_bearer_token_provider(DefaultAzureCredential(), "https://cognitiveservices.azure.com/.default")
    return OpenAI(base_url=f"{os.environ['AZURE_OPENAI_ENDPOINT'].rstrip('/')}/openai/v1/", api_key=token)


def converse(client: OpenAI, model: str, tools: Sequence[Tool], handlers: Handlers, question: str) -> Answer:
    offered: list[Any] = [{"type": "programmatic_tool_calling"}, *(tool.definition() for tool in tools)]
    history: list[Any] = [{"role": "user", "content": question}]
    for _ in range(MAX_REQUESTS):
        response = client.responses.create(model=model, tools=offered, input=history, store=False)
        if response.status != "completed":
            raise LoopError(f"The response is {response.status}: {response.error or response.incomplete_details}")
        # With store=False the service keeps nothing, so every item goes back, in order.
        history += [item.to_dict() for item in response.output]
        calls = [item for item in response.output if item.type == "function_call"]
        history += [_run(call, tools, handlers) for call in calls]
        parts = [part for item in response.output if item.type == "message" for part in item.content]
        if parts and not calls:
            refusals = [part.refusal for part in parts if part.type == "refusal"]
            return Answer("".join(refusals), refused=True) if refusals else Answer(response.output_text)
    raise LoopError(f"There was no answer after {MAX_REQUESTS} requests")


def _run(call: ResponseFunctionToolCall, tools: Sequence[Tool], handlers: Handlers) -> dict[str, Any]:
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None:
        raise LoopError(f"The model called the unknown tool {call.name!r}")
    try:
        arguments = tool.arguments.model_validate_json(call.arguments)
    except ValidationError as error:
        raise LoopError(f"The model called {tool.name} with invalid arguments") from error
    result = handlers[tool.name](**dict(arguments))
    log.info("Ran %s", tool.name)  # Arguments and results can hold secrets, so they stay out of the log.
    output = {"type": "function_call_output", "call_id": call.call_id, "output": json.dumps(result.model_dump())}
    # The caller tells the service which program to resume.
    return output | ({"caller": call.caller.to_dict()} if call.caller else {})
