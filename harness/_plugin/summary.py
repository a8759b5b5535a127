"""Says what the run replayed and recorded, and what that cost."""

import shlex
from collections import Counter
from typing import Any

import pytest

INTERRUPTED = pytest.StashKey[list[dict[str, Any]]]()
_KINDS = (
    "replayed",
    "re-run",
    "scripted",
    "failed offline",
    "recorded",
    "verified",
    "failed verification",
    "not saved",
)
_MOST_LISTED = 20


class Summary:
    def __init__(self) -> None:
        self._outcomes: list[dict[str, Any]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if outcome := getattr(report, "harness", None):
            self._outcomes.append(outcome)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
        outcomes = self._outcomes + config.stash.get(INTERRUPTED, [])
        if not outcomes:
            return
        write, counts = terminalreporter.write_line, Counter(outcome["kind"] for outcome in outcomes)
        terminalreporter.write_sep("-", "responses-harness")
        line = ", ".join(f"{counts[kind]} {kind}" for kind in _KINDS if counts[kind])
        if spent := [outcome["tokens"] for outcome in outcomes if "tokens" in outcome]:
            sent, received = map(sum, zip(*spent, strict=True))
            line += f"; {sent + received:,} tokens spent ({sent:,} input, {received:,} output)"
        write(line)
        recorded = sorted(outcome["file"] for outcome in outcomes if outcome["kind"] == "recorded")
        for file in recorded[:_MOST_LISTED]:
            write(f"Recorded {file}")
        if len(recorded) > _MOST_LISTED:
            write(f"and {len(recorded) - _MOST_LISTED} more")
        for file in sorted(each["file"] for each in outcomes if each["kind"] == "not saved" and each["file"]):
            write(
                f"Kept the recording of a test that did not pass. To use it:  harness accept {shlex.quote(file)}",
                yellow=True,
            )
