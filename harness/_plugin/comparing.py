"""Decides what a snapshot's difference means in a test that uses the harness, and when the snapshot may be written."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from harness._errors import Mismatch
from harness._plugin import commands
from harness._plugin.settings import SETTINGS

if TYPE_CHECKING:
    from syrupy.assertion import AssertionResult

    from harness._plugin.assertion import Snapshot
    from harness._plugin.attempt import Attempt

COMPARISONS = pytest.StashKey["Comparisons"]()
STALE_BLOCKS = pytest.StashKey[list[Any]]()  # The sessions of those that have ended.


class Comparisons:
    """Those of one try."""

    def __init__(self, attempt: "Attempt") -> None:
        self.failure: Mismatch | None = None  # While recording, it waits until the rest has vouched for the cassette.
        self.follows_cassette = False  # The cassette was refreshed in this run, and its snapshots go with it.
        self.differing: Snapshot | None = None
        self._attempt = attempt
        self._snapshots: list[Snapshot] = []
        self._writes: list[Callable[[], None]] = []

    def compare(self, snapshot: "Snapshot", data: Any) -> bool:
        attempt = self._attempt
        is_transcript = _is_transcript(snapshot, data)
        if not (is_transcript or attempt.is_live or attempt.silent or self.follows_cassette):
            return snapshot.equals_as_usual(data)
        self._snapshots.append(snapshot)
        place = {"extension": snapshot.extension, "test_location": snapshot.test_location, "index": snapshot.index}
        # A stale test is compared as the cassette words it, so that its snapshot needs no change until the cassette's.
        if snapshot.equals_without_writing(self._as_recorded(data) if is_transcript else data):
            return True
        result = snapshot.executions[snapshot.num_executions - 1]
        if result.asserted_data is None:  # It could not be serialised.
            return False
        if attempt.silent or self._verifies():
            result.success = is_transcript
        elif self._may_write(snapshot, result):
            result.success = True
            self._writes.append(partial(_write, snapshot, result, place))
        elif attempt.is_live and attempt.is_calling:
            self.failure = self.failure or self._new_recording_differs(snapshot)
            return True
        if not result.success:
            self.differing = snapshot
        return result.success

    def finish(self, *, write: bool) -> None:
        """A snapshot is written only with its cassette, so that the two always agree."""
        for each in self._writes if write else ():
            each()
        if self._attempt.silent:
            self.forget()

    def forget(self) -> None:
        """Keep this try out of syrupy's summary."""
        for snapshot in self._snapshots:
            snapshot.executions.clear()

    def _as_recorded(self, transcript: Any) -> Any:
        """The transcript may come from the test's session, from a block that is open or from one that has ended."""
        from harness._intercept.interceptor import active

        sessions: list[Any] = [*self._attempt.sessions, *active, *self._attempt.item.config.stash.get(STALE_BLOCKS, [])]
        for session in sessions:
            if isinstance(transcript, str) and transcript in session.stale_transcripts:
                return session.stale_transcripts[transcript]
        return transcript

    def _verifies(self) -> bool:
        attempt = self._attempt
        is_offline = attempt.session is not None and attempt.session.offline
        return attempt.item.config.stash[SETTINGS].record == "verify" and not is_offline

    def _may_write(self, snapshot: "Snapshot", result: "AssertionResult") -> bool:
        may_create = result.recalled_data is None and getattr(snapshot, "update_new_snapshots_only", False)
        return snapshot.update_snapshots or may_create or self.follows_cassette

    def _new_recording_differs(self, snapshot: "Snapshot") -> Mismatch:
        difference = "\n".join(line for line in snapshot.get_assert_diff() if not line.startswith("To "))
        return Mismatch(
            f"The new recording differs from its snapshot\n\n{difference}\n\n"
            f"  To accept it:  {commands.update_snapshots(self._attempt.item)}"
        )


def _is_transcript(snapshot: "Snapshot", data: Any) -> bool:
    """By the package of its class, so that a project without transcripts imports nothing."""
    return any(type(each).__module__.startswith("harness._") for each in (data, snapshot.extension))


def _write(snapshot: "Snapshot", result: "AssertionResult", place: dict[str, Any]) -> None:
    assert result.asserted_data is not None
    snapshot.session.queue_snapshot_write(data=result.asserted_data, **place)
    result.created, result.updated = result.recalled_data is None, True
