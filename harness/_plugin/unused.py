"""Finds the cassettes that no test uses. Whenever a test that did not run might use one, it counts as used."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from harness._errors import HarnessError
from harness._plugin.configuration import Settings, uses_harness
from harness._plugin.naming import module_folder, modules_for
from harness._run.opened import opened

# Code that chooses a cassette when it runs, or when it is collected.
_CHOOSES_WHEN_RUN = re.compile(r"use_cassette|add_?marker|applymarker")
_CHOOSES_WHEN_COLLECTED = re.compile(
    r"""mark\.harness\(\s*+(?:cassette_name\s*=\s*)?+(?!\)|\w+\s*=|(["'])[^"'{%]*\1\s*[,)])"""
)
_NOT_SOURCE = ("node_modules", "__pycache__", "site-packages")
_FACTS = ("used", "collected", "passed", "partial")


class UnusedCassettes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._items: list[pytest.Item] = []
        self._facts: dict[str, set[str]] = {name: set() for name in _FACTS}
        self._harness_ran = self._worker_lost = False
        self._lines: list[str] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._facts["partial"].add(report.nodeid.partition("::")[0])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._harness_ran |= hasattr(report, "harness")
        if report.when == "call" and report.passed:
            self._facts["passed"].add(report.nodeid)
        elif not report.passed:
            self._facts["passed"].discard(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        facts = getattr(node, "workeroutput", {}).get("harness_facts")
        self._worker_lost |= bool(error) or facts is None
        for name in ("used", "collected", "partial"):
            self._facts[name].update(facts[name] if facts else ())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        delete, is_worker = config.getoption("harness_delete_unused"), hasattr(config, "workeroutput")
        if not ((self._harness_ran or delete or is_worker) and self._settings.folder.is_dir()):
            return
        self._note_collection(config)
        if is_worker:
            vars(config)["workeroutput"]["harness_facts"] = {name: sorted(facts) for name, facts in self._facts.items()}
            return
        unused = [] if self._worker_lost else self._unused(config)
        for path in unused:
            if delete:
                path.unlink()
            self._lines.append(f"{'Deleted unused' if delete else 'Unused'} cassette {os.path.relpath(path)}")
        if unused and not delete:
            self._lines.append("To delete them:  pytest --harness-delete-unused")
        elif delete and not unused:
            self._lines.append(
                "No cassette was deleted: each is used, or might be by a test that did not run and pass."
            )

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._lines:
            terminalreporter.write_line(line)

    def _note_collection(self, config: pytest.Config) -> None:
        used = self._facts["used"]
        used.update(_key(path) for path in opened if path)
        for item in self._items:
            self._facts["collected"].add(item.nodeid)
            used.add(_key(self._settings.own_cassette_of(item)))
            with suppress(HarnessError):
                used.add(_key(self._settings.cassette_of(item)) if uses_harness(item) else "")
        # These collect only some of a module's tests.
        if config.getoption("lf", False) or any("::" in argument for argument in config.args):
            self._facts["partial"].update(item.nodeid.partition("::")[0] for item in self._items)

    def _unused(self, config: pytest.Config) -> list[Path]:
        root, folder, facts = config.rootpath, self._settings.folder, self._facts
        whole = {root / test.partition("::")[0] for test in facts["collected"]} - {
            root / each for each in facts["partial"]
        }
        not_passed = {root / test.partition("::")[0] for test in facts["collected"] - facts["passed"]}
        candidates = [
            path
            for path in sorted(folder.rglob("*.json"))
            if _key(path) not in facts["used"]
            and all(module in whole for module in modules_for(path.parent.relative_to(folder).as_posix(), root))
        ]
        if not candidates:
            return []
        sources = dict(_sources(root))
        patterns = config.getini("python_files")
        uncollected = {path for path in sources.keys() - whole if any(fnmatch(path.name, each) for each in patterns)}
        for path, text in sources.items():
            in_doubt = path in not_passed if path in whole else bool(uncollected or not_passed)
            if in_doubt and "harness" in text and _CHOOSES_WHEN_RUN.search(text):
                return []
            if uncollected and path not in whole and _CHOOSES_WHEN_COLLECTED.search(text):
                return []
        taken = {folder / module_folder(path, root) for path in uncollected}
        return [path for path in candidates if path.parent not in taken and self._is_orphan(path, root, sources)]

    def _is_orphan(self, path: Path, root: Path, sources: dict[Path, str]) -> bool:
        from harness._cassette.storage import load

        name = path.relative_to(self._settings.folder).with_suffix("").as_posix()
        test = re.split(r"[\[-]", path.stem)[0]
        named = re.compile(rf"{re.escape(name.partition('[')[0])}[\"'\[]|\b{re.escape(path.name)}")
        if name.startswith("_outside/") or any(map(named.search, sources.values())):
            return False
        for module in modules_for(name.rpartition("/")[0], root):
            # A test that is written but was not collected exists on another platform or version.
            prefix = f"{module.relative_to(root).as_posix()}::{test.replace('.', '::')}"
            collected = any(each.partition("[")[0] == prefix for each in self._facts["collected"])
            if not collected and re.search(rf"def {re.escape(test.rpartition('.')[2])}\b", sources.get(module, "")):
                return False
        try:
            return load(path) is not None
        except HarnessError:
            return False  # It is some other tool's file.


def _key(path: Path) -> str:
    return os.path.realpath(path).casefold()


def _sources(root: Path) -> Iterator[tuple[Path, str]]:
    for parent, folders, files in os.walk(root):
        if "pyvenv.cfg" in files and Path(parent) != root:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE]
        for name in files:
            if name.endswith(".py"):
                with suppress(OSError):
                    yield Path(parent, name), Path(parent, name).read_text(encoding="utf-8", errors="replace")
