"""The runs of one test's handlers, and the verdict on them."""

import threading
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from typing import Any

from harness._errors import Mismatch
from harness._protocol.exchange import Exchange, Request
from harness._protocol.json import Object, parsed
from harness._tools.arguments import Arguments, as_json
from harness._tools.calls import Calls
from harness._tools.counting import RunCounter
from harness._tools.host import Host
from harness._tools.pairing import Pairing
from harness._tools.real_runs import RealRuns
from harness._tools.recorded import Recorded
from harness._tools.runs import Run, in_served_handler, running
from harness._tools.storing import RunStore


class Ledger:
    """Handlers run in any thread, so all that they share is behind its lock."""

    def __init__(self, host: Host) -> None:
        self.runs: list[Run] = []
        self.refused: Run | None = None  # The first run that was one too many, and so never started.
        self.served: set[str] = set()  # The handlers that gave a result from the recording,
        self.ran: set[str] = set()  # and the real ones that ran.
        self.coroutines: list[tuple[Run, Coroutine[Any, Any, Any]]] = []  # What the app was given to await.
        self._watchers: list[Callable[[Run], None]] = []
        self.calls = Calls()
        self.store = RunStore(host, self.calls)
        self._host = host
        self._pairing = Pairing(self.calls)
        self._counter = RunCounter(host, self.calls)
        self._real_runs = RealRuns(host, self.calls)
        self._recorded: Recorded | None = None
        self._lock = threading.RLock()

    @property
    def recorded(self) -> Recorded | None:
        """None while recording, and for a script, which may set the test's cassette aside."""
        replaying = self._host.replaying
        if replaying is None or replaying.cassette is None:
            return None
        if self._recorded is None:
            self._recorded = Recorded(replaying.cassette, replaying)
        return self._recorded

    def note(self, exchange: Exchange) -> None:
        """Called for each of the test's exchanges. A live one's response may be yet to come."""
        self.calls.exchanges.append(exchange)
        if handler := running.get():
            for run in (*handler.run.started_by, handler.run):
                run.exchanges.append(exchange)

    def watch(self, watcher: Callable[[Run], None]) -> None:
        """It hears of each attempt to run a handler, even a refused one, while the app's frames are on the stack."""
        self._watchers.append(watcher)

    def definitions(self) -> dict[str, Object]:
        """Of the tools that the test has offered so far, by their handlers' names."""
        with self._lock:
            self.calls.catch_up(self._host.replaying)
            return self.calls.definitions

    def start(self, run: Run, arguments: Arguments, real: Callable[..., Any] | None, *, is_served: bool) -> None:
        """`real` is the real handler, if it is to run."""
        __tracebackhide__ = True
        with self._lock:
            if in_served_handler():  # Replay will never get here, unless `run_handlers` is turned on.
                self.store.start(run, arguments.of_the_app)
                return
            self.runs.append(run)
            alike = self._pairing.pair(run, arguments)
            try:
                run.stored = self._counter.admit(run, alike, arguments, self.recorded, is_served=is_served) or {}
            except Mismatch as mismatch:
                self.refused = self.refused or run
                run.error = self._host.fail(mismatch)
                raise run.error from None
            finally:
                self._tell_watchers(run)
            if is_served:
                self.served.add(run.name)
            if real:
                self.ran.add(run.name)
            if not self._host.replaying:
                self.store.start(run, arguments.of_the_app)
            elif real:
                self._real_runs.handler_of[run] = real

    def turn_away(self, run: Run) -> None:
        """For arguments that do not fit. The handler never starts, so that is no run."""
        with self._lock:
            run.call = next(reversed(self.calls.by_tool[run.name]), None)
            self._tell_watchers(run)

    def end(self, run: Run, result: Any, error: BaseException | None) -> None:
        with self._lock:
            run.result, run.error = result, error
            if error is not None:
                self._pairing.note_error(run)
            if "requests" in run.stored and not (run.exchanges or run in self._real_runs.handler_of) and self.recorded:
                self.recorded.excuse(run.stored["requests"])  # It was served or faked.

    def runs_to_store(self, exchanges: Sequence[Exchange] = ()) -> list[Object]:
        """`exchanges` are the cassette's, in its order."""
        with self._lock:
            self.definitions()
            return self.store.stored(exchanges)

    def failure(self) -> Mismatch | None:
        """What a real handler has done wrong, where no request has shown it."""
        with self._lock:
            return self._real_runs.failure(self.recorded) if self._real_runs.handler_of else None

    def culprits(self, request: Request) -> list[str]:
        with self._lock:
            return self._real_runs.culprits(request, self.recorded) if self._real_runs.handler_of else []

    def skipped(self, names: Collection[str], fakes: Mapping[str, Any]) -> Mismatch | None:
        with self._lock:
            if not (names and (recorded := self.recorded)):
                return None
            self.definitions()
            unseen = (
                self._counter.unseen_skip(recorded, name, [parsed(as_json(fakes[name]))] if name in fakes else [])
                for name in sorted(names)
                if not recorded.watched(name)
            )
            return (
                self._counter.unfinished(recorded, names)
                or self._counter.nested_miscount(recorded, self.runs, self.ran)
                or next(filter(None, unseen), None)
            )

    def _tell_watchers(self, run: Run) -> None:
        for watcher in self._watchers:
            watcher(run)
