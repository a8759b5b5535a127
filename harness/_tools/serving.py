"""Gives the app, in replay, what a handler gave it while recording."""

from collections.abc import Callable
from typing import Any

import anyio

from harness._errors import Mismatch
from harness._protocol.json import Json, Object, compact
from harness._secrets.placeholders import PLACEHOLDER
from harness._tools import failures
from harness._tools.arguments import Arguments, Signature
from harness._tools.classes import Unstorable
from harness._tools.host import Host
from harness._tools.recorded import Recorded, has_returned
from harness._tools.runs import Run
from harness._tools.values import exception_from_json, from_json

_SECONDS_TO_CANCEL = 120


class Server:
    """Serves one handler."""

    def __init__(self, host: Host, name: str, signature: Signature) -> None:
        self._host = host
        self._name = name
        self._signature = signature

    def serve(self, run: Run, arguments: Arguments, recorded: Recorded | None, *, awaited: bool) -> Any:
        __tracebackhide__ = True
        stored = run.stored
        if recorded and stored and not (stored.get("result_omitted") and has_returned(stored)):
            if stored.get("cancelled"):
                return self._until_cancelled()
            if stored.get("awaited") and not awaited:
                return _later(lambda: self._rebuilt(stored, recorded))
            return self._rebuilt(stored, recorded)
        # For a watched handler that never ran, the recorded output is the app's own, such as a denial.
        if recorded and (stored or not recorded.watched(self._name)):
            declared = run.call.arguments if stored and run.call else arguments.declared
            output = recorded.next_output(self._name, declared, arguments.of_the_model)
            if output is not None:
                return self._signature.from_output(recorded.bindings.current(output))
        if not (self._host.replaying and self._host.replaying.has_answers):
            raise self._host.fail(self._host.messages.missing(f"called the tool {self._name}"))
        raise self._host.fail(failures.not_recorded(self._host, run, recorded, is_served=True))

    async def _until_cancelled(self) -> None:
        await anyio.sleep(_SECONDS_TO_CANCEL)
        raise self._host.fail(Mismatch(f"The app cancelled {self._name} while recording, and now it goes on waiting."))

    def _rebuilt(self, stored: Object, recorded: Recorded) -> Any:
        __tracebackhide__ = True
        returned, raised = map(recorded.bindings.current, (stored.get("returned"), stored.get("raised")))
        if placeholders := PLACEHOLDER.findall(compact(returned)):
            recorded.matcher.in_replayed_results.update(placeholders)
        try:
            if not raised:
                return self._returned(returned)
            error = exception_from_json(raised)
        except Unstorable as problem:
            what = f"The recorded {'exception' if raised else 'result'} of {self._name} cannot be replayed"
            advice = "Import that class in the test, give the tool a fake, or record again."
            raise self._host.fail(Mismatch(f"{what}: {problem}.\n\n  {advice}")) from None
        raise error

    def _returned(self, stored: Json) -> Any:
        try:
            return from_json(stored)
        except Unstorable:
            # The class has been moved or renamed, and the handler's annotation knows its new place.
            fields = from_json(stored, rebuild_classes=False)
            if (value := self._signature.as_annotated(fields)) is fields:
                raise
            return value


async def _later(get: Callable[[], Any]) -> Any:
    return get()
