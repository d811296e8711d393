"""A plugin for pytest that notes each test as it ends, and leaves out those that need no rerun."""

import os
from pathlib import Path
from typing import Any

VARIABLE = "UQBENCH_TEST_LEDGER"


def outcomes(ledger: Path) -> dict[str, str]:
    """The latest of each test: "passed", "skipped" or "failed"."""
    lines = ledger.read_text(encoding="utf-8").splitlines() if ledger.exists() else []
    return {test: outcome for outcome, _, test in (line.partition(" ") for line in lines)}


def pytest_collection_modifyitems(items: list[Any]) -> None:
    known = outcomes(Path(os.environ[VARIABLE]))
    items[:] = [item for item in items if known.get(item.nodeid, "failed") == "failed"]


def pytest_runtest_logreport(report: Any) -> None:
    if (report.when == "call" or not report.passed) and "PYTEST_XDIST_WORKER" not in os.environ:
        with Path(os.environ[VARIABLE]).open("a", encoding="utf-8") as file:
            file.write(f"{report.outcome} {report.nodeid}\n")
