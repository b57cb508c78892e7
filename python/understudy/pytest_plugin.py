"""The options `--understudy` and `--understudy-skip-unsupported`. Without one of them, pytest runs as it always did."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from . import ActivationError, _refusals, activate

if TYPE_CHECKING:
    from pluggy import Result

# Starts the reason for each of our skips. That is all that reaches the summary from another process of pytest-xdist.
SKIPPED = "Skipped: understudy: "
# The plugin that is registered once an option has taken effect.
ACTIVE = "understudy-active"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("understudy", "running CUDA code without a GPU")
    group.addoption("--understudy", action="store_true", help="run CUDA code on Understudy's driver")
    group.addoption(
        "--understudy-skip-unsupported",
        action="store_true",
        help="like --understudy, and skip a test that fails after asking for something that Understudy lacks",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The last moment before a `conftest.py` can import something that uses CUDA."""
    _apply_options(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    """For where plugins are not loaded by themselves, and a `conftest.py` has named this one."""
    _apply_options(config, config.option)


def _apply_options(config: pytest.Config, options: Namespace) -> None:
    if config.pluginmanager.has_plugin(ACTIVE) or not (options.understudy or options.understudy_skip_unsupported):
        return
    try:
        activate()
    except ActivationError as error:
        raise pytest.UsageError(str(error)) from error
    config.pluginmanager.register(SkipUnsupported() if options.understudy_skip_unsupported else object(), ACTIVE)


class SkipUnsupported:
    def __init__(self) -> None:
        _refusals.start_logging()
        # The first refusal in the test or file at hand.
        self.reason: str | None = None
        # A fixture that failed once raises the same exception in every test that wants it, without another call.
        self.failed_fixtures: dict[int, tuple[BaseException, str]] = {}

    def begin(self) -> None:
        _refusals.take()
        self.reason = None

    def skip_if_refused(self, report: pytest.TestReport | pytest.CollectReport, file: str, line: int) -> None:
        if not report.failed:
            return
        self.reason = self.reason or next(iter(_refusals.take()), None)
        if self.reason:
            report.outcome = "skipped"
            report.longrepr = (file, line, SKIPPED + self.reason)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, Result[pytest.CollectReport], None]:
        self.begin()
        self.skip_if_refused((yield).get_result(), str(collector.path), 1)

    def pytest_runtest_logstart(self) -> None:
        self.begin()

    # Outermost, so that an expected failure has been marked as one.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Result[pytest.TestReport], None]:
        report = (yield).get_result()
        if call.excinfo is None:
            return
        error = call.excinfo.value
        if id(error) in self.failed_fixtures:
            _, self.reason = self.failed_fixtures[id(error)]
        self.skip_if_refused(report, str(item.path), (item.location[1] or 0) + 1)
        if self.reason and call.when == "setup":
            self.failed_fixtures[id(error)] = error, self.reason

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        skips = (report.longrepr for report in terminalreporter.stats.get("skipped", []))
        texts = (skip[2] for skip in skips if isinstance(skip, (tuple, list)))
        reasons = Counter(text.removeprefix(SKIPPED) for text in texts if text.startswith(SKIPPED))
        terminalreporter.section(f"understudy: {sum(reasons.values())} skipped as unsupported")
        for reason, count in reasons.most_common():
            terminalreporter.line(f"{count:5} {reason}")
