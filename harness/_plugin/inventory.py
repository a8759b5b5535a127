"""What a run has collected and finished, and so which cassettes and snapshots it may call unused."""

import sys
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import pytest

from harness._errors import UsageError
from harness._plugin.names import without_digest
from harness._plugin.settings import SETTINGS, uses_harness
from harness._plugin.summary import SUMMARY, cut_short


class Findings(TypedDict):
    """What a process that collected the tests knows. Under xdist, the workers send it to the controller."""

    sizes: dict[str, int | None]  # How many tests each module has, or None if some were not collected.
    with_harness: list[str]
    unused: list[str]
    doubtful: list[str]


class Inventory:
    def __init__(self, config: pytest.Config) -> None:
        self.items: list[pytest.Item] = []  # Deselected ones too.
        self._config = config
        self._settings = config.stash[SETTINGS]
        self._summary = config.stash[SUMMARY]
        self._modules: dict[Path, str] = {}  # With each one's node id.
        self._broken: set[Path] = set()
        self._collection_ended = False
        self._passed: set[str] = set()
        self._troubled: set[str] = set()
        self._from_workers: list[Findings | None] = []

    @cached_property
    def users(self) -> dict[Path, list[pytest.Item]]:
        """The collected tests that use each cassette."""
        users: dict[Path, list[pytest.Item]] = {}
        for item in filter(uses_harness, self.items):
            with suppress(UsageError):
                users.setdefault(self._settings.cassette_of(item), []).append(item)
        return users

    @cached_property
    def whole_modules(self) -> set[Path]:
        """Those of which every test was collected."""
        picks_tests = self._config.getoption("lf", False) or any("::" in each for each in self._config.args)
        return self._modules.keys() - self._broken if self._collection_ended and not picks_tests else set()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Module):
            self._modules[collector.path] = collector.nodeid
        if not report.passed:
            self._broken.add(collector.path)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.items.append(item)

    def pytest_collection_modifyitems(self) -> None:
        self._collection_ended = True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self._troubled.add(report.nodeid)
        elif report.when == "call" and type(report) is pytest.TestReport:  # A subtest's is of another class.
            self._passed.add(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._from_workers.append(None if error else getattr(node, "workeroutput", {}).get("harness_findings"))

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["harness_findings"] = self._findings(with_cassettes=True)
            return (yield)
        deletes = self._config.getoption("harness_delete_unused")
        reports_cassettes = deletes or any("kind" in note for note in self._summary.notes)
        if self._config.pluginmanager.has_plugin("dsession"):
            findings = self._from_workers[0] if self._from_workers and all(self._from_workers) else None
        else:
            findings = self._findings(with_cassettes=reports_cassettes)
        if reports_cassettes:
            self._summary.closing_lines = self._about_cassettes(findings, deletes)
        if "syrupy" not in sys.modules:
            return (yield)
        with pytest.MonkeyPatch.context() as patch:
            with suppress(ImportError, AttributeError):  # syrupy does not promise to keep these names.
                patch.setattr("syrupy.session.SnapshotReport", _careful_report(self._doubts(findings)))
            return (yield)

    def _findings(self, *, with_cassettes: bool) -> Findings:
        counts = Counter(item.path for item in self.items)
        findings = Findings(
            sizes={name: counts[path] if path in self.whole_modules else None for path, name in self._modules.items()},
            with_harness=[*{path.stem for path in self._may_have_transcripts()}],
            unused=[],
            doubtful=[],
        )
        if with_cassettes and self._collection_ended and self._settings.folder.is_dir():
            from harness._plugin.unused import Cassettes, is_a_cassette

            cassettes = Cassettes(self._config, self)
            unclaimed = cassettes.unclaimed()
            findings["unused"] = [str(path) for path in unclaimed if cassettes.is_unused(path)]
            if self._config.getoption("harness_delete_unused") or self._config.getoption("update_snapshots", False):
                findings["doubtful"] = sorted({*map(str, filter(is_a_cassette, unclaimed))} - {*findings["unused"]})
        return findings

    def _may_have_transcripts(self) -> set[Path]:
        known = {item.path for item in self.items if "snapshot" in _fixtures(item) and uses_harness(item)}
        return known | self._broken if known or self._settings.folder.is_dir() else known

    def _about_cassettes(self, findings: Findings | None, deletes: bool) -> list[str]:
        from harness._plugin.unused import delete, described

        if findings is None:
            return ["No cassette was deleted: a worker was lost."] if deletes else []
        needed = {path for note in self._summary.notes for path in (note.get("cassette"), note.get("fitting"))}
        if any(note.get("search_was_cut") for note in self._summary.notes):
            needed.update(findings["unused"])
        unused = [Path(path) for path in findings["unused"] if path not in needed]
        everything = self._config.get_verbosity() > 0
        if not deletes:
            advice = ["To delete unused cassettes:  pytest --harness-delete-unused"] if unused else []
            return cut_short(described("Unused cassette", unused), everything) + advice
        doubtful = [Path(path) for path in findings["doubtful"] if path not in needed]
        deleted = [delete(path, self._settings.folder) for path in unused] or ["No cassette was deleted."]
        kept = described("Kept, since a test that did not run here may use it:", doubtful)
        return deleted + cut_short(kept, everything)

    def _doubts(self, findings: Findings | None) -> Callable[[Path], bool]:
        """Tells whether a snapshot file may be in use although this run did not compare it."""
        passed = Counter(test.partition("::")[0] for test in self._passed - self._troubled)
        sizes = findings["sizes"] if findings else {}
        collected = {Path(module).stem for module in sizes}
        unfinished = {Path(module).stem for module, size in sizes.items() if size != passed[module]}
        # A test that lacks its cassette may have been renamed, and its snapshot may lie anywhere.
        knows_nothing = findings is None or any("lacks_cassette" in note for note in self._summary.notes)
        # A transcript goes with its cassette, which is kept for a test that may exist on another machine.
        kept = [
            (path.parent.name, without_digest(path.stem))
            for path in map(Path, findings["doubtful"] if findings else ())
        ]

        def is_in_doubt(location: Path) -> bool:
            modules = {location.stem, location.parent.name}
            if findings and location.suffix != ".md" and modules.isdisjoint(findings["with_harness"]):
                return False  # It is none of our business.
            if any(location.parent.name == folder and location.stem.startswith(test) for folder, test in kept):
                return True
            module = location.parent.parent.parent / f"{location.parent.name}.py"
            was_left_out = module.stem not in collected and module.exists()
            return knows_nothing or was_left_out or not modules.isdisjoint(unfinished)

        return is_in_doubt


def _careful_report(is_in_doubt: Callable[[Path], bool]) -> type:
    """syrupy takes a snapshot for unused if this run did not compare it, even where its test never got that far."""
    from syrupy.data import SnapshotCollections
    from syrupy.report import SnapshotReport

    class CarefulReport(SnapshotReport):
        @property
        def unused(self) -> SnapshotCollections:
            certain = SnapshotCollections()
            for collection in super().unused:
                if not is_in_doubt(Path(collection.location)):
                    certain.add(collection)
            return certain

    return CarefulReport


def _fixtures(item: pytest.Item) -> list[str]:
    return getattr(item, "fixturenames", [])
