"""What a tool returned or raised, as JSON and back. A class that a cassette names is used only if it is loaded."""

import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, SecretStr, ValidationError
from pydantic_core import PydanticCustomError

from harness._protocol.placeholders import PLACEHOLDER
from harness._protocol.values import Json, Object

TYPE = "$type"
# Each type's name in a cassette, and the ways to and from JSON. A subclass comes before its base.
_SCALARS: dict[str, tuple[type, Callable[[Any], Json], Callable[[Any], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    "Decimal": (Decimal, str, Decimal),
    "UUID": (UUID, str, UUID),
    "Path": (PurePath, str, Path),
    "URL": (AnyUrl, str, AnyUrl),
    "SecretStr": (SecretStr, str, SecretStr),
    # As text, where the redactor can read it. Each byte that is not UTF-8 becomes half a surrogate pair.
    "bytes": (
        bytes,
        lambda data: data.decode(errors="surrogateescape"),
        lambda text: text.encode(errors="surrogateescape"),
    ),
    "float": (float, str, float),  # NaN and the infinities, which JSON lacks.
}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}


class Unstorable(Exception):
    """A value cannot be stored, or what was stored cannot be rebuilt."""


def to_json(value: Any) -> Json:
    if isinstance(value, Enum):
        return _tagged(value, to_json(value.value))
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and value - value == 0):
        return value
    if isinstance(value, list):
        return [to_json(each) for each in value]
    if isinstance(value, Mapping):
        if TYPE not in value and all(type(key) is str for key in value):
            return {key: to_json(field) for key, field in value.items()}
        return {TYPE: "dict", "value": [[to_json(key), to_json(field)] for key, field in value.items()]}
    if isinstance(value, BaseModel):
        unset = sorted(type(value).model_fields.keys() - value.model_fields_set)
        return _tagged(value, to_json(dict(value))) | ({"unset": unset} if unset else {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _tagged(value, {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)})
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _tagged(value, to_json(value._asdict()))
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {TYPE: name, "value": [to_json(each) for each in value]}  # type: ignore[attr-defined]
    for name, (kind, write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {TYPE: name, "value": write(value)}
    raise Unstorable(f"a {type(value).__qualname__} is not JSON, a pydantic model or a dataclass")


def from_json(stored: Json, rebuild_classes: bool = True) -> Any:
    """Without `rebuild_classes`, a model or dataclass comes back as a dict of its fields."""
    if isinstance(stored, list):
        return [from_json(each, rebuild_classes) for each in stored]
    if not isinstance(stored, dict):
        return stored
    if TYPE not in stored:
        return {key: from_json(field, rebuild_classes) for key, field in stored.items()}
    name, value = str(stored[TYPE]), from_json(stored.get("value"), rebuild_classes)
    try:
        if name in _SCALARS:
            if name in ("URL", "UUID") and PLACEHOLDER.search(str(value)):
                return value  # What is left after redaction is no longer one.
            return _SCALARS[name][2](value)
        if name == "dict" or name in _COLLECTIONS:
            return _COLLECTIONS.get(name, dict)(value)
        return _instance(_loaded_class(name, object), value, stored.get("unset", ())) if rebuild_classes else value
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Unstorable(f"the stored {name} cannot be rebuilt: {error}") from None


def exception_to_json(error: Exception) -> Object:
    attributes = dict(_storable(vars(error).items()))
    if isinstance(error, ValidationError):
        problems = [
            {key: each[key] for key in ("type", "loc", "msg", "input", "ctx") if key in each} for each in error.errors()
        ]
        attributes = {"title": error.title, "errors": [dict(_storable(each.items())) for each in problems]}
    elif isinstance(error, OSError):
        attributes |= _storable(
            (name, value) for name in ("errno", "strerror", "filename") if (value := getattr(error, name))
        )
    args = dict(_storable(enumerate(error.args)))
    whole_args = [args.get(at, str(each)) for at, each in enumerate(error.args)]
    return {"type": _class_name(type(error)), "message": str(error), "args": whole_args, "attributes": attributes}


def exception_from_json(stored: Object) -> Exception:
    """No `__init__` runs: its parameters are unknown, and it could do anything."""
    kind, attributes = _loaded_class(stored["type"], Exception), from_json(stored.get("attributes", {}))
    if kind is ValidationError:
        return _validation_error(attributes)
    args = tuple(from_json(stored.get("args", [])))
    # Some exceptions build their text from state that could not be stored.
    with_text = {
        "__str__": lambda self: stored["message"],
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
    }
    for make_class in (lambda: kind, lambda: type(kind.__name__, (kind,), with_text)):
        try:
            native = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            error: Exception = native.__new__(make_class())
            for name, value in {"args": args, **attributes}.items():
                if not name.startswith("__"):
                    object.__setattr__(error, name, value)
            if str(error) == stored["message"]:
                return error
        except (TypeError, AttributeError, KeyError, IndexError):
            continue
    raise Unstorable(f"the exception {stored['type']} cannot be rebuilt")


def _validation_error(attributes: Object) -> Exception:
    problems = attributes.get("errors", [])
    custom = [
        {**each, "type": PydanticCustomError(each["type"], each["msg"]), "input": each.get("input")}
        for each in problems
    ]
    try:
        return ValidationError.from_exception_data(attributes.get("title", ""), problems)
    except (TypeError, KeyError):
        return ValidationError.from_exception_data(attributes.get("title", ""), custom)  # type: ignore[arg-type]


def _storable(pairs: Any) -> Iterator[tuple[Any, Json]]:
    for key, value in pairs:
        try:
            yield key, to_json(value)
        except (Unstorable, RecursionError):
            continue


def _tagged(value: object, content: Json) -> Object:
    return {TYPE: _class_name(type(value)), "value": content}


def _class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _instance(kind: Any, fields: Any, unset: Any) -> Any:
    """The stored values passed validation once, and a placeholder in place of a secret might not pass it again."""
    if issubclass(kind, Enum):
        return kind(fields)
    if issubclass(kind, BaseModel):
        return kind.model_construct(fields.keys() - set(unset), **fields)
    if issubclass(kind, tuple) and hasattr(kind, "_asdict"):
        return kind(**fields)
    if not dataclasses.is_dataclass(kind):
        raise TypeError("it is not a pydantic model, a dataclass or an enum")
    instance = object.__new__(kind)  # type: ignore[arg-type]
    for field in dataclasses.fields(kind):
        if field.name not in fields:
            raise TypeError(f"it has no {field.name}")
        object.__setattr__(instance, field.name, fields[field.name])
    return instance


def _loaded_class(name: str, base: type) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)  # Not getattr, which can set off a lazy import.
    if not isinstance(found, type):
        # A class inside a function, or in a module that is now imported under another name.
        named = [
            each for each in _subclasses(base) if each.__qualname__ == path and _same_module(each.__module__, module)
        ]
        found = named[-1] if named else None
    if found is None or not issubclass(found, base):
        what = "exception class" if base is Exception else "class"
        raise Unstorable(f"no {what} {name} is loaded, and the harness imports nothing that a cassette names")
    return found


def _same_module(loaded: object, named: str) -> bool:
    return str(loaded).rpartition(".")[2] == named.rpartition(".")[2]


def _subclasses(base: type) -> list[type]:
    found: dict[int, type] = {}
    pending = [base]
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        for each in children:
            if id(each) not in found:
                found[id(each)] = each
                pending.append(each)
    return list(found.values())
