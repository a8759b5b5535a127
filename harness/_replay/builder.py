"""Builds responses, items and stream events in the service's own shapes."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator

from harness._protocol import items
from harness._protocol.exchange import Event, Request, Response
from harness._protocol.json import Json, Object, objects, sorted_json

_JSON = {"content-type": "application/json"}
_STREAM = {"content-type": "text/event-stream"}
# The settings that a response echoes, and their values where the request gave none.
_ECHOED: Object = {
    "background": False,
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "model": "",
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": {"effort": None, "summary": None},
    "store": True,
    "temperature": 1,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "top_p": 1,
    "truncation": "disabled",
}
# The field of each item that a stream fills in, and the events that do it, if any.
_STREAMED_FIELD = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
    "program": ("code", None),
    "program_output": ("result", None),
}
_STREAMED_PART = {
    "output_text": ("text", "response.output_text"),
    "refusal": ("refusal", "response.refusal"),
    "summary_text": ("text", "response.reasoning_summary_text"),
}
_WORD = re.compile(r"\s*\S+|\s+")


class Ids:
    """Makes ids that depend on the conversation alone, so that concurrent ones get the same ids on every run."""

    def __init__(self, recorded_id: Json) -> None:
        # A cassette that was recorded from a script has ids made here too, and a re-run's must not equal them.
        self._salt = recorded_id
        self._uses: Counter[str] = Counter()

    def for_response(self, history: str) -> "ResponseBuilder":
        self._uses[history] += 1
        return ResponseBuilder(f"{self._salt} {history} {self._uses[history]}")


class ResponseBuilder:
    """Makes one response and its items."""

    def __init__(self, seed: str) -> None:
        self._seed = hashlib.sha256(seed.encode(errors="backslashreplace")).digest()
        self._count = 0
        self._own_blobs: set[str] = set()

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{self._digest().hex()[:24]}"

    def message(self, text: str, *, refusal: bool = False) -> Object:
        spoken = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
        part = {"type": "refusal", "refusal": text} if refusal else spoken
        return {
            "id": self.new_id("msg"),
            "type": "message",
            "status": "completed",
            "content": [part],
            "phase": "final_answer",
            "role": "assistant",
        }

    def reasoning(self, summary: str, request: Request) -> Object:
        parts = [{"type": "summary_text", "text": summary}] if summary else []
        blob = {"encrypted_content": self._blob()} if seals_reasoning(request) else {}
        return {"id": self.new_id("rs"), "type": "reasoning", "content": [], **blob, "summary": parts}

    def sealed(self, item: Object) -> Object:
        """An item as it would be for a request that gets encrypted reasoning."""
        return item | {"encrypted_content": self._blob()} if items.kind(item) == "reasoning" else item

    def compaction(self) -> Object:
        return {"id": self.new_id("cmp"), "type": "compaction", "encrypted_content": self._blob()}

    def program(self, code: str) -> Object:
        ids = {"id": self.new_id("cm"), "type": "program", "call_id": self.new_id("call")}
        return {**ids, "code": code, "fingerprint": self._blob()}

    def program_output(self, program_id: str, status: str, result: str) -> Object:
        return {
            "id": self.new_id("cmo"),
            "type": "program_output",
            "status": status,
            "call_id": program_id,
            "result": result,
        }

    def call(self, tool: Object, arguments: str, namespace: str | None = None, program_id: str | None = None) -> Object:
        if tool.get("type") == "custom":
            call = {"id": self.new_id("ctc"), "type": "custom_tool_call", "input": arguments}
        else:
            status = "in_progress" if program_id else "completed"
            call = {"id": self.new_id("fc"), "type": "function_call", "status": status, "arguments": arguments}
        caller = {"caller": {"type": "program", "caller_id": program_id}} if program_id else {}
        space = {"namespace": namespace} if namespace else {}
        return {**call, "call_id": self.new_id("call"), **caller, "name": tool.get("name"), **space}

    def response(self, request: Request, output: list[Object], now: float, **fields: Json) -> Response:
        """The response to a request, streamed if it asks for that. `fields` override the response object's."""
        result = {
            "id": self.new_id("resp"),
            "object": "response",
            "created_at": int(now),
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            **{key: default if request.get(key) is None else request.get(key) for key, default in _ECHOED.items()},
            "output": output,
            "tools": objects(request.get("tools")),
            "usage": usage_of({}),
            **fields,
        }
        if conversation := request.get("conversation"):
            result["conversation"] = conversation if isinstance(conversation, dict) else {"id": conversation}
        return self.streamed(result) if request.get("stream") else json_response(result)

    def streamed(self, result: Object) -> Response:
        return Response(200, _STREAM, events=numbered([*self._events(result)]))

    def _events(self, result: Object) -> Iterator[Object]:
        begun = unfinished(result, "in_progress")
        yield {"type": "response.created", "response": begun}
        yield {"type": "response.in_progress", "response": begun}
        for index, item in enumerate(result["output"]):
            yield {"type": "response.output_item.added", "item": self._respelt(_emptied(item)), "output_index": index}
            yield from _filling_events(item, {"item_id": item.get("id"), "output_index": index})
            yield {"type": "response.output_item.done", "item": self._respelt(item), "output_index": index}
        yield {"type": f"response.{result['status']}", "response": result}

    def _respelt(self, item: Object) -> Object:
        """The service spells a blob differently each time that a stream gives it."""
        return item | {key: self._blob() for key in items.OPAQUE_FIELDS if item.get(key) in self._own_blobs}

    def _blob(self) -> str:
        blob = "gAAAAA" + base64.urlsafe_b64encode(self._digest()).decode()
        self._own_blobs.add(blob)
        return blob

    def _digest(self) -> bytes:
        self._count += 1
        return hashlib.sha256(self._seed + str(self._count).encode()).digest()


def seals_reasoning(request: Request) -> bool:
    return request.get("store") is False or "reasoning.encrypted_content" in (request.get("include") or ())


def json_response(body: Object, status: int = 200) -> Response:
    return Response(status, _JSON, body)


def unfinished(result: Object, status: str) -> Object:
    """A response object as it stands before it has any output."""
    return {**result, "status": status, "output": [], "usage": None, "error": None, "incomplete_details": None}


def usage_of(given: Object) -> Object:
    """A whole `usage` object, with zero for each count that is not given."""
    return {
        "input_tokens": 0,
        "output_tokens": 0,
        "total_tokens": given.get("input_tokens", 0) + given.get("output_tokens", 0),
        **given,
        "input_tokens_details": {"cache_write_tokens": 0, "cached_tokens": 0, **given.get("input_tokens_details", {})},
        "output_tokens_details": {"reasoning_tokens": 0, **given.get("output_tokens_details", {})},
    }


def numbered(events: list[Object]) -> list[Event]:
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def history_of(request: Request, parent_id: Json) -> str:
    """What tells a request's place in its conversation from any other's."""
    return str(parent_id) if parent_id else sorted_json([items.text_of(item) for item in request.items])


def _emptied(item: Object) -> Object:
    kind = items.kind(item)
    emptied = {**item, "status": "in_progress"} if kind in ("message", "function_call") else item
    if kind in _STREAMED_FIELD:
        return {**emptied, _STREAMED_FIELD[kind][0]: ""}
    return {**emptied, "content" if kind == "message" else "summary": []} if kind in ("message", "reasoning") else item


def _filling_events(item: Object, place: Object) -> Iterator[Object]:
    kind = items.kind(item)
    field, event = _STREAMED_FIELD.get(kind, (None, None))
    if field and event:
        yield {"type": f"{event}.delta", "delta": item.get(field, ""), **place}
        named = {"name": item.get("name")} if kind == "function_call" else {}
        yield {"type": f"{event}.done", field: item.get(field, ""), **named, **place}
    elif kind == "message":
        yield from _part_events(objects(item.get("content")), "response.content_part", "content_index", place)
    elif kind == "reasoning":
        yield from _part_events(objects(item.get("summary")), "response.reasoning_summary_part", "summary_index", place)


def _part_events(parts: list[Object], part_event: str, index_field: str, item_place: Object) -> Iterator[Object]:
    for index, part in enumerate(parts):
        if part.get("type") in _STREAMED_PART:
            field, event = _STREAMED_PART[part["type"]]
            place = {**item_place, index_field: index}
            logprobs: Object = {"logprobs": []} if part["type"] == "output_text" else {}
            yield {"type": f"{part_event}.added", "part": {**part, field: ""}, **place}
            for word in _WORD.findall(part[field]):
                yield {"type": f"{event}.delta", "delta": word, **logprobs, **place}
            yield {"type": f"{event}.done", field: part[field], **logprobs, **place}
            yield {"type": f"{part_event}.done", "part": part, **place}
