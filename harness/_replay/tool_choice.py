"""What a request's tools and `tool_choice` leave the model free to say."""

from harness._protocol import items
from harness._protocol.context import Context
from harness._protocol.exchange import Request
from harness._protocol.json import Object, objects
from harness._protocol.schemas import schema_problem

_CALLS_BY_NAME = ("function_call", "custom_tool_call")


def forces_a_call(request: Request) -> bool:
    choice = request.get("tool_choice")
    return bool(choice == "required" or (isinstance(choice, dict) and choice.get("mode") != "auto"))


def why_impossible(turn: list[Object], context: Context, *, after_a_program: bool) -> str | None:
    """Why the model could not give these items as its turn. What follows a program's end is not known to be forced."""
    request, choice = context.request, context.request.get("tool_choice")
    uses = [item for item in turn if _uses_a_tool(item)]
    direct = [item for item in uses if items.kind(item) in _CALLS_BY_NAME]
    if uses and choice == "none":
        return 'it calls a tool, and tool_choice is "none"'
    if not (uses or after_a_program) and forces_a_call(request) and any(map(items.has_words, turn)):
        return "it answers in words, and tool_choice forces a call"
    if len(direct) > 1 and request.get("parallel_tool_calls") is False:
        return "it makes several calls, and parallel_tool_calls is false"
    offers_programs = any(tool.get("type") == "programmatic_tool_calling" for _, tool in context.tools)
    if any(items.kind(item) == "program" for item in uses) and context.knows_every_tool and not offers_programs:
        return "it has a program, and the request's tools lack programmatic_tool_calling"
    # A search that the service runs can load a tool in the very turn that calls it.
    searches = any(tool.get("type") == "tool_search" and tool.get("execution") != "client" for _, tool in context.tools)
    return next(filter(None, (_why_uncallable(call, context, searches) for call in direct)), None)


def _why_uncallable(call: Object, context: Context, searches: bool) -> str | None:
    name, choice = call.get("name"), context.request.get("tool_choice")
    if isinstance(choice, dict) and not _is_chosen(call, choice):
        return f"it calls {name}, which tool_choice rules out"
    declared = [tool for _, tool in context.declared_tools if tool.get("name") == name]
    if not declared:
        return f"it calls {name}, which the request does not offer" if context.knows_every_tool else None
    if all(schema_problem(items.arguments(call), tool.get("parameters")) for tool in declared):
        return None  # The test is trying the app's defences with a call that is wrong on purpose.
    if all("direct" not in (tool.get("allowed_callers") or ["direct"]) for tool in declared):
        return f"it calls {name} directly, and its allowed_callers permit only programs"
    is_loaded = any(tool.get("name") == name for _, tool in context.tools)
    if not (is_loaded or searches) and context.knows_every_tool:
        return f"it calls {name}, which is deferred and has not been loaded"
    return None


def _is_chosen(call: Object, choice: Object) -> bool:
    allowed = objects(choice.get("tools")) if choice.get("type") == "allowed_tools" else [choice]
    return any(each.get("name") in (call.get("name"), call.get("namespace") or call.get("name")) for each in allowed)


def _uses_a_tool(item: Object) -> bool:
    kind = items.kind(item)
    return not items.program_id(item) and (kind == "program" or kind.endswith("_call") or items.is_call(item))
