"""The mistakes that a request can make. docs/rules.md gives the evidence for each."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from harness._protocol import items
from harness._protocol.conversation import Threads, Turn
from harness._protocol.exchange import Request
from harness._protocol.schemas import schema_problem, strictness_problem
from harness._protocol.values import Object, dig, objects, parsed

_REQUIRED_FIELDS = {
    "function_call": ("arguments", "call_id", "name"),
    "function_call_output": ("output",),
    "custom_tool_call": ("call_id", "input", "name"),
    "custom_tool_call_output": ("call_id", "output"),
    "message": ("content", "role"),
    "program": ("call_id", "code", "fingerprint"),
    "program_output": ("call_id", "result", "status"),
    "reasoning": ("summary",),
}
_ID_PREFIXES = {"program": "cm", "function_call": "fc", "reasoning": "rs", "message": "msg"}


@dataclass(frozen=True)
class Violation:
    explanation: str
    error: Object | None = None  # The service's own error. None where it lets the mistake through, or nobody knows.
    status: int = 400
    rule: str = ""


def _rejected(explanation: str, message: str, param: str | None = "input", code: str | None = None) -> Violation:
    return Violation(explanation, {"message": message, "type": "invalid_request_error", "param": param, "code": code})


class Rulebook:
    """Checks requests, given what the service has sent so far."""

    def __init__(self, threads: Threads, *, knows_every_response: bool = False) -> None:
        self.threads = threads
        self.knows_every_response = knows_every_response
        self.issued: dict[str, Object] = {}  # By item id.
        self.reasoning_before: dict[str, str] = {}
        self.blobs: set[str] = set()
        self.stored: set[str] = set()
        self.passed: dict[int, Object] = {}  # Items that an accepted request has already held.
        self._turns_read = 0

    def check(self, request: Request, rules: Collection[str], *, azure: bool = False) -> list[Violation]:
        if not request.creates_response:
            return []
        self._catch_up()
        case = _Case(self, request, self.threads.parent_of(request), azure)
        found = [replace(each, rule=name) for name, rule in RULES.items() if name in rules for each in rule(case)]
        if not found:
            self.passed.update((id(item), item) for _, item in case.fresh)
        return found

    def _catch_up(self) -> None:
        for turn in self.threads.turns[self._turns_read :]:
            request, response = turn.exchange.request, turn.exchange.response
            if request.get("store") is not False:
                self.stored.add(str(response.result.get("id")))
            for before, item in zip([{}, *turn.output], turn.output, strict=False):
                self.issued[str(item.get("id"))] = item
                if before.get("type") == "reasoning" and before.get("id"):
                    self.reasoning_before[str(item.get("id"))] = before["id"]
            for item in (*turn.output, *response.finished_items):
                self.blobs.update(item[key] for key in items.OPAQUE_FIELDS if isinstance(item.get(key), str))
        self.issued.pop("None", None)
        self._turns_read = len(self.threads.turns)


@dataclass
class _Case:
    book: Rulebook
    request: Request
    parent: Turn | None
    azure: bool

    @cached_property
    def sent(self) -> list[Object]:
        """The input, with each reference replaced by its item."""
        issued = self.book.issued
        return [
            i if len(i) > 2 or items.kind(i) != "item_reference" else issued.get(str(i.get("id")), i)
            for i in self.request.items
        ]

    @cached_property
    def fresh(self) -> list[tuple[int, Object]]:
        return [(at, item) for at, item in enumerate(self.request.items) if id(item) not in self.book.passed]

    @cached_property
    def by_kind(self) -> dict[str, list[Object]]:
        grouped: dict[str, list[Object]] = {}
        for item in self.sent:
            grouped.setdefault(items.kind(item), []).append(item)
        return grouped

    def ids(self, kind: str) -> list[str]:
        return [items.call_id(item) for item in self.by_kind.get(kind, ())]

    @property
    def stateful(self) -> bool:
        return bool(self.request.get("previous_response_id") or self.request.get("conversation"))

    @property
    def sees_all_history(self) -> bool:
        hidden = "item_reference" in self.by_kind or "compaction" in self.by_kind
        return not hidden and (not self.stateful or self.book.knows_every_response)

    @cached_property
    def awaited(self) -> list[Object]:
        """The calls that the service holds for a stateful request, which it must answer."""
        turn = self.parent if self.stateful else None
        while turn and not (turn.output or (turn.exchange.response.result and turn.exchange.request.creates_response)):
            turn = turn.parent
        return [call.item for call in turn.calls] if turn else []

    def issued_call(self, item: Object) -> Object:
        """The call as the service made it, for a call that comes back or for its output."""
        call = self.parent.conversation.calls.get(items.call_id(item)) if self.parent else None
        if call:
            return call.item
        return next((i for i in self.sent if items.is_call(i) and items.call_id(i) == items.call_id(item)), {})

    def results_with_schema(self) -> Iterator[tuple[Object, str, Object]]:
        """Each new result of a function that declares an `output_schema`: its call, its text and the schema."""
        outputs = [item for _, item in self.fresh if item.get("type") == "function_call_output"]
        tools = (
            {(space, tool.get("name")): tool for space, tool in items.declared_tools(self.request)} if outputs else {}
        )
        for output in outputs:
            call, text = self.issued_call(output), items.output_value(output)
            schema = dig(tools.get((call.get("namespace"), call.get("name"))), "output_schema")
            if schema and isinstance(text, str):
                yield call, text, schema


def _unknown_previous_response(case: _Case) -> Iterator[Violation]:
    previous = case.request.get("previous_response_id")
    known = str(previous) in case.book.stored or case.request.continuity == "held"
    if previous and not known and case.book.knows_every_response:
        yield _rejected(
            "previous_response_id names a response that was never stored"
            + (", and that this connection does not hold" if case.request.continuity else ""),
            f"Previous response with id '{previous}' not found.",
            "previous_response_id",
            "previous_response_not_found",
        )


def _strict_schema(case: _Case) -> Iterator[Violation]:
    for at, tool in enumerate(objects(case.request.get("tools"))):
        if tool.get("strict") is True and (problem := strictness_problem(tool.get("parameters"))):
            yield _rejected(
                f"{tool.get('name')} is strict, but its parameters are not",
                f"Invalid schema for function '{tool.get('name')}': {problem}",
                f"tools[{at}].parameters",
                "invalid_function_parameters",
            )


def _missing_field(case: _Case) -> Iterator[Violation]:
    for at, item in case.fresh:
        for name in _REQUIRED_FIELDS.get(items.kind(item), ()):
            if name not in item:
                param = f"input[{at}].{name}"
                explanation = f"a {items.kind(item)} item has no {name}"
                yield _rejected(
                    explanation, f"Missing required parameter: '{param}'.", param, "missing_required_parameter"
                )


def _reasoning_status(case: _Case) -> Iterator[Violation]:
    for at, item in case.fresh:
        if (
            item.get("type") == "reasoning"
            and "status" in item
            and "status" not in case.book.issued.get(str(item.get("id")), {})
        ):
            explanation = "a reasoning item has a status, as model_dump() without exclude_none=True gives it"
            yield _rejected(
                explanation, f"Unknown parameter: 'input[{at}].status'.", f"input[{at}].status", "unknown_parameter"
            )


def _id_prefix(case: _Case) -> Iterator[Violation]:
    for at, item in case.fresh:
        name, prefix = item.get("id"), _ID_PREFIXES.get(items.kind(item))
        if prefix and isinstance(name, str) and not name.startswith(prefix) and name not in case.book.issued:
            message = f"Invalid 'input[{at}].id': '{name}'. Expected an ID that begins with '{prefix}'."
            yield _rejected(f"a {items.kind(item)} item has a made-up id", message, f"input[{at}].id", "invalid_value")


def _duplicate_item(case: _Case) -> Iterator[Violation]:
    held = (
        [item.get("id") for item in case.parent.output]
        if case.parent and case.request.get("previous_response_id")
        else []
    )
    for name, count in Counter(filter(None, map(_text_or_none, (*held, *(i.get("id") for i in case.sent))))).items():
        if count > 1:
            message = f"Duplicate item found with id {name}. Remove duplicate items from your input and try again."
            yield _rejected("an item was sent that the conversation already holds", message)


def _text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _unstored_reasoning(case: _Case) -> Iterator[Violation]:
    for _, item in case.fresh if case.request.get("store") is False else ():
        if (
            item.get("type") == "reasoning"
            and item.get("id")
            and not (item.get("encrypted_content") or item.get("content"))
        ):
            message = (
                f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false. "
                "Try again with `store` set to true, or remove this item from your input."
            )
            rejection = _rejected("a reasoning item came back without its encrypted_content", message)
            yield replace(rejection, status=400 if case.azure else 404)


def _altered_reasoning(case: _Case) -> Iterator[Violation]:
    for _, item in case.fresh:
        blob = item.get("encrypted_content")
        if (
            blob
            and dig(case.book.issued, str(item.get("id")), "encrypted_content")
            and str(blob) not in case.book.blobs
        ):
            message = f"The encrypted content for item {item['id']} could not be verified."
            yield _rejected("encrypted_content was altered", message, None, "invalid_encrypted_content")


def _reasoning_without_item(case: _Case) -> Iterator[Violation]:
    for at, item in case.fresh if case.request.get("store") is not False else ():
        following = case.sent[at + 1] if at + 1 < len(case.sent) else {}
        stored = item.get("type") == "reasoning" and str(item.get("id")).startswith("rs_")
        if stored and following.get("role") == "assistant" and not following.get("id"):
            message = f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
            yield _rejected("the message after a reasoning item lost its id", message)


def _dropped_reasoning(case: _Case) -> Iterator[Violation]:
    present = {str(item.get("id")) for item in case.by_kind.get("reasoning", ())}
    for item in case.sent if case.book.reasoning_before and not case.stateful else ():
        reasoning = case.book.reasoning_before.get(str(item.get("id")))
        if reasoning and reasoning not in present and item.get("id") and items.kind(item) != "reasoning":
            kind = "code_mode" if items.kind(item) == "program" else items.kind(item)
            explanation = f"the reasoning item before the {items.kind(item)} was not sent back"
            message = (
                f"Item '{item['id']}' of type '{kind}' was provided "
                f"without its required 'reasoning' item: '{reasoning}'."
            )
            yield Violation(explanation) if case.request.get("store") is False else _rejected(explanation, message)


def _missing_namespace(case: _Case) -> Iterator[Violation]:
    for at, item in case.fresh:
        if item.get("type") == "function_call" and not item.get("namespace"):
            spaces = [
                space for space, tool in items.declared_tools(case.request) if tool.get("name") == item.get("name")
            ]
            if (spaces and all(spaces)) or case.issued_call(item).get("namespace") not in (None, item.get("name")):
                message = (
                    f"Missing namespace for function_call '{item.get('name')}'. It does not exist in the default "
                    "namespace. Round-trip the model's function_call item with its namespace field included."
                )
                yield _rejected(f"the call to {item.get('name')} lost its namespace", message, f"input[{at}].namespace")


def _orphan_output(case: _Case) -> Iterator[Violation]:
    held = case.parent.conversation.calls if case.parent and case.stateful else {}
    for call_kind in ("function_call", "custom_tool_call", "shell_call") if case.sees_all_history else ():
        known = {*case.ids(call_kind), *case.ids("tool_search_call")}
        for call_id in case.ids(f"{call_kind}_output"):
            if call_id and call_id not in known and call_id not in held:
                explanation = "a result was sent without its call"
                message = f"No tool call found for {call_kind.replace('_', ' ')} output with call_id {call_id}."
                yield Violation(explanation) if call_kind == "custom_tool_call" else _rejected(explanation, message)


def _missing_output(case: _Case) -> Iterator[Violation]:
    for kind in ("function_call", "custom_tool_call"):
        answered = set(case.ids(f"{kind}_output"))
        for call in (*case.by_kind.get(kind, ()), *(each for each in case.awaited if each.get("type") == kind)):
            if items.call_id(call) not in answered and not call.get("async"):
                explanation = f"the call to {items.tool_name(call)} has no result"
                message = f"No tool output found for function call {items.call_id(call)}."
                yield _rejected(explanation, message) if kind == "function_call" else Violation(explanation)


def _output_not_json(case: _Case) -> Iterator[Violation]:
    for call, text, _ in case.results_with_schema():
        if parsed(text) is text:
            yield _rejected(
                f"the result of {items.tool_name(call)} is not JSON",
                "Invalid function_call_output.output: expected a JSON string "
                "because the function declares output_schema.",
                code="invalid_value",
            )


def _dropped_program(case: _Case) -> Iterator[Violation]:
    present = set(case.ids("program"))
    calls = (*case.by_kind.get("function_call", ()), *case.by_kind.get("custom_tool_call", ()))
    for call in calls if case.sees_all_history and not case.stateful else ():
        if (program := items.program_id(call) or items.program_id(case.issued_call(call))) and program not in present:
            again = f"so the service would start over and call {items.tool_name(call)} again"
            yield Violation(f"the program item was not sent back, {again}")
            return


def _dropped_caller(case: _Case) -> Iterator[Violation]:
    for _, item in case.fresh:
        if items.is_call(item) or items.is_output(item):
            call = case.issued_call(item)
            if items.program_id(call) != items.program_id(item) and call:
                what = "result of" if items.is_output(item) else "call to"
                yield Violation(
                    f"the {what} {items.tool_name(call)} does not have the caller that the service requires"
                )


def _altered_item(case: _Case) -> Iterator[Violation]:
    for _, item in case.fresh:
        if item.get("type") == "program" and (issued := case.book.issued.get(str(item.get("id")))):
            if str(item.get("fingerprint")) not in case.book.blobs or item.get("code") != issued.get("code"):
                yield Violation(
                    "the program's code or fingerprint was altered, and the service requires both as it sent them"
                )
        elif items.program_id(item) and items.is_call(item):
            issued = case.issued_call(item)
            if (items.tool_name(item), items.arguments(item)) != (items.tool_name(issued), items.arguments(issued)):
                yield Violation(f"the program's call to {items.tool_name(issued)} was altered before it was sent back")


def _misplaced_item(case: _Case) -> Iterator[Violation]:
    later: set[tuple[str, str | None]] = set()
    for _, item in reversed(case.fresh):
        if items.is_call(item) and ("program", items.program_id(item)) in later:
            yield Violation(f"the call to {items.tool_name(item)} was sent before its program")
        later.add((items.kind(item), items.call_id(item)))


def _doubled_output(case: _Case) -> Iterator[Violation]:
    for kind in ("function_call", "custom_tool_call"):
        calls = Counter([*case.ids(kind), *map(items.call_id, case.awaited)])
        for call_id, count in Counter(case.ids(f"{kind}_output")).items():
            if count > calls[call_id] > 0:
                yield Violation(
                    f"the call to {items.tool_name(case.issued_call({'call_id': call_id}))} has two results"
                )


def _output_schema(case: _Case) -> Iterator[Violation]:
    invented = case.parent.calls if case.parent and case.parent.exchange.origin == "fault" else []
    for call, text, schema in case.results_with_schema():
        # An error is the right answer to a call that a fault made up.
        if (value := parsed(text)) is not text and not invented and (problem := schema_problem(value, schema)):
            yield Violation(f"the result of {items.tool_name(call)} breaks its output_schema {problem}")


# In the order of reporting: the first that is broken decides the service's answer.
REJECTED: dict[str, Callable[[_Case], Iterator[Violation]]] = {
    "unknown-previous-response": _unknown_previous_response,
    "strict-schema": _strict_schema,
    "missing-field": _missing_field,
    "reasoning-status": _reasoning_status,
    "id-prefix": _id_prefix,
    "duplicate-item": _duplicate_item,
    "unstored-reasoning": _unstored_reasoning,
    "altered-reasoning": _altered_reasoning,
    "reasoning-without-item": _reasoning_without_item,
    "dropped-reasoning": _dropped_reasoning,
    "missing-namespace": _missing_namespace,
    "orphan-output": _orphan_output,
    "missing-output": _missing_output,
    "output-not-json": _output_not_json,
}
# The service does not report these, so they are checked while recording too.
SILENT = {
    "dropped-program": _dropped_program,
    "dropped-caller": _dropped_caller,
    "altered-item": _altered_item,
    "misplaced-item": _misplaced_item,
    "doubled-output": _doubled_output,
    "output-schema": _output_schema,
}
RULES = REJECTED | SILENT
