"""Relates a Python handler's parameters and return type to the JSON that the model sees."""

import inspect
import typing
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from harness._protocol.values import Json, Object, dig, parsed

# What frameworks pass to a tool beside the model's arguments. It differs from run to run.
_INJECTED = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime", "Context")


def as_json(value: Any) -> Json:
    """The value as an app would most likely send it, or NotImplemented."""
    try:
        return to_jsonable_python(value, by_alias=True)
    except (ValueError, TypeError):
        return NotImplemented


class Signature:
    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = handler

    def arguments(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Object:
        """By name, however they were passed. Raises the TypeError that the handler itself would."""
        bound: Object = {}
        for name, value in self._signature.bind(*positional, **named).arguments.items():
            is_rest = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            bound |= value if is_rest else {name: value}
        return _plain(bound)

    def as_declared(self, positional: tuple[Any, ...], named: dict[str, Any], tool: Object) -> Json:
        """The arguments in the shape of the tool's `parameters`, or NotImplemented if the app has reshaped them."""
        try:
            given = self.arguments(positional, named)
        except TypeError:
            return NotImplemented if positional else _plain(named)
        properties = dig(tool, "parameters", "properties") or {}
        own = self._signature.parameters
        if len(given) == 1 and (name := next(iter(given))) in own and name not in properties:
            whole = (
                given[name][0] if own[name].kind is inspect.Parameter.VAR_POSITIONAL and given[name] else given[name]
            )
            if tool.get("type") == "custom":
                return whole
            if isinstance(parsed(whole), dict):
                return parsed(whole)  # The handler takes all its arguments as one object.
        takes_any = any(each.kind is inspect.Parameter.VAR_KEYWORD for each in own.values())
        if not (takes_any or all(name in own for name in dig(tool, "parameters", "required") or ())):
            return NotImplemented
        # A parameter that only the handler has is one that the app fills in.
        return {name: value for name, value in given.items() if name in properties or name not in own or not properties}

    def from_output(self, output: Json) -> Any:
        """What the handler must have returned for the app to send this."""
        return output if self._returns is str else self.as_annotated(parsed(output))

    def as_annotated(self, value: Json) -> Any:
        """JSON as the model or dataclass that the handler is annotated to return. Otherwise the same object."""
        try:
            adapter = _adapter(self._returns)
            return adapter.validate_python(value, by_alias=True, by_name=True) if adapter else value
        except (ValidationError, PydanticUserError, TypeError):
            return value

    @cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self._handler)
        except ValueError:
            return inspect.signature(lambda *positional, **named: None)

    @cached_property
    def _returns(self) -> Any:
        annotation = self._signature.return_annotation
        if isinstance(annotation, str):
            function = inspect.unwrap(getattr(self._handler, "func", self._handler))
            holder = type("Holder", (), {"__annotations__": {"value": annotation}})
            try:
                return typing.get_type_hints(holder, getattr(function, "__globals__", {}))["value"]
            except NameError:
                return None
        return annotation


@lru_cache(maxsize=256)
def _adapter(annotation: Any) -> TypeAdapter[Any] | None:
    return TypeAdapter(annotation) if _holds_a_model(annotation) else None


def _holds_a_model(annotation: Any) -> bool:
    is_model = hasattr(annotation, "model_fields") or hasattr(annotation, "__dataclass_fields__")
    return is_model or any(map(_holds_a_model, typing.get_args(annotation)))


def _plain(arguments: dict[str, Any]) -> Object:
    converted = {name: as_json(value) for name, value in arguments.items() if type(value).__name__ not in _INJECTED}
    return {name: value for name, value in converted.items() if value is not NotImplemented}
