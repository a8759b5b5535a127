"""Helps apps that build their client when they are imported, before any test has started."""

import re
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext

import pytest

from harness._plugin.configuration import STAND_IN_ENV
from harness._run import environment

_MISSING_VARIABLE = re.compile(r"\b(?:AZURE_)?OPENAI_(?:API_KEY|ENDPOINT|API_VERSION|BASE_URL)\b|Missing credentials")
_ADVICE = (
    "responses-harness: to replay an app that reads its key or endpoint when it is imported, "
    f"set the ini option  {STAND_IN_ENV} = true"
)


def stand_ins_for_imports(config: pytest.Config) -> AbstractContextManager[None]:
    try:
        given, wanted = config.getini("harness_env"), config.getini(STAND_IN_ENV)
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None
    # A stand-in must not take the place of a setting that a live run leaves out on purpose, such as the key.
    if not (given or wanted) or (config.known_args_namespace.harness_record != "none" and environment.can_go_live()):
        return nullcontext()
    return environment.filled_in(environment.stand_in_values({}, given) if wanted else environment.given_values(given))


def explain_missing_variables(error: BaseException) -> None:
    cause = getattr(error, "cause", None) or error
    if _MISSING_VARIABLE.search(str(cause)):
        cause.add_note(_ADVICE)


class Collecting:
    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        with stand_ins_for_imports(session.config):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        errors = [line for line in report.longreprtext.splitlines() if line.startswith("E ")] if report.failed else []
        if any(map(_MISSING_VARIABLE.search, errors)):
            report.longrepr = f"{report.longreprtext}\n\n{_ADVICE}"
        return report
