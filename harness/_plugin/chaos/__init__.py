"""`--harness-chaos`: runs each passing test again under every case, and fails it for what that finds."""

from collections.abc import Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from harness._errors import UsageError
from harness._plugin.hooks import HOOKS
from harness._plugin.settings import SETTINGS

if TYPE_CHECKING:
    from harness._plugin.chaos.tries import Tries


class Chaos:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = config.stash[SETTINGS]
        self._by_default = config.getoption("harness_chaos") or self._settings.options.chaos
        self._reports: dict[str, pytest.TestReport] = {}  # By test. Each has its result as `harness_chaos`.

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        if not (wanted := self._wanted_for(item)):
            return (yield)
        from harness._plugin.tries import held_reports

        # The real try comes first, so that no fault can spoil it. Its reports wait for the verdict of the others.
        reporting = []
        try:
            with held_reports(item) as reporting:
                done = yield
            reports = [call.keywords["report"] for call in reporting if "report" in call.keywords]
            if passed := self._passed_with_a_session(item, reports):
                self._tries.run(item, nextitem, passed, only=wanted if isinstance(wanted, str) else None)
            return done
        finally:
            for call in reporting:
                call()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "harness_chaos"):
            self._reports[report.nodeid] = report

    def pytest_sessionfinish(self) -> None:
        """JUnit files and editors have had each test's findings in full. The terminal gets them once, by cause."""
        for report in self._reports.values():
            if report.harness_chaos["findings"]:
                from harness._plugin.chaos.report import headline

                report.longrepr = headline(report.harness_chaos)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._reports or self._config.getoption("harness_chaos"):
            from harness._plugin.chaos.report import summary

            terminalreporter.write_sep("-", "responses-harness chaos")
            for line in summary([self._reports[test].harness_chaos for test in sorted(self._reports)]):
                terminalreporter.write_line(line)

    def _wanted_for(self, item: pytest.Item) -> bool | str:
        if not (self._by_default or any("chaos" in marker.kwargs for marker in item.iter_markers("harness"))):
            return False
        try:
            own = self._settings.options_of(item).chaos
        except UsageError:
            return False  # The test's setup reports it.
        if own is not False and isinstance(one_case := self._settings.options.chaos, str):
            return one_case  # The command that repeats a case holds whatever the marker says.
        return bool(self._by_default) if own is None else own

    def _passed_with_a_session(self, item: pytest.Item, reports: list[pytest.TestReport]) -> pytest.TestReport | None:
        """The report of the test's call, if there is something to disturb."""
        attempt = self._config.stash[HOOKS].latest
        talked = attempt and attempt.item is item and any(session.exchanges for session in attempt.sessions)
        is_sound = not any(report.failed or report.skipped or hasattr(report, "wasxfail") for report in reports)
        calls = [report for report in reports if report.when == "call"]
        return calls[-1] if talked and is_sound and calls else None

    @cached_property
    def _tries(self) -> "Tries":
        from harness._plugin.chaos.tries import Tries

        self._config.pluginmanager.register(tries := Tries())
        return tries
