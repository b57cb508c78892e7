"""A pytest plugin that writes each test's outcome as a line, for `cargo xtask conformance` to judge.

A line is `OUTCOME<TAB>TEST<TAB>DETAIL`, and is written as soon as the test ends, so a run that was stopped can go on.
Tests run in pytest-xdist's workers, which makes a crash or a hang the failure of one test.
"""

import hashlib
import re
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", type=Path, required=True, help="append the outcomes to this file")
    parser.addoption("--settled", type=Path, help="leave out the tests that this file lists, one to a line")
    parser.addoption("--sample", type=float, default=100, help="run this percentage of the tests")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("outcomes")))


def rank(test: str) -> float:
    """A percentage that depends on the name alone, so a sample is unbiased and holds every smaller one."""
    return int.from_bytes(hashlib.sha256(test.encode()).digest()[:4], "big") * 100 / 2**32


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    file = config.getoption("settled")
    settled = set(file.read_text().splitlines()) if file else set()
    items[:] = [item for item in items if item.nodeid not in settled and rank(item.nodeid) < config.getoption("sample")]


class Recorder:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.running: dict[str, list[pytest.TestReport]] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.write("failed", report.nodeid, cause(report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A test reports its set-up, each subtest, itself and its tear-down. A dead worker reports none of these.
        self.running.setdefault(report.nodeid, []).append(report)
        if report.when in ("setup", "call"):
            return
        reports = self.running.pop(report.nodeid)
        failure = next((report for report in reports if report.failed), None)
        if report.when != "teardown":
            self.write("crashed", report.nodeid, "the process died, or ran out of time")
        elif failure:
            self.write("failed", report.nodeid, cause(failure))
        else:
            self.write("passed" if reports[-2].passed else "skipped", report.nodeid, "")

    def write(self, outcome: str, test: str, detail: str) -> None:
        with self.file.open("a") as file:
            print(outcome, test, " ".join(detail.split()), sep="\t", file=file)


def cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    """What the driver said, and the last exception, since a suite may wrap it in an assertion."""
    crash = getattr(report.longrepr, "reprcrash", None)
    said = [line for line in report.capstderr.splitlines() if line.startswith("understudy: ")]
    text = crash.message if crash else str(report.longrepr)
    exceptions = re.findall(r"^[\w.]+(?:Error|Exception): .*", text, re.MULTILINE) or [text]
    return " ".join([*said[:1], exceptions[-1][:400]])
