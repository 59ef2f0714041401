"""`pytest --pippin` runs coremltools' predictions on pippin, and counts them. Without that option it does nothing."""

from collections.abc import Callable, Generator
from typing import Any

import pytest

PROPERTY = "pippin_predictions"  # In the `user_properties` of each report: those made in that phase of the test.


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pippin")
    group.addoption("--pippin", action="store_true", help="run coremltools' predictions on pippin, even on a Mac")
    group.addoption("--pippin-threads", type=int, metavar="N", help="threads for each model")
    group.addoption("--pippin-math", choices=("exact", "fast", "fp16"), help="the arithmetic (default: exact)")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.pippin:
        from . import coreml

        coreml.install(threads=config.option.pippin_threads, math=config.option.pippin_math, force=True, tests=True)
        config.add_cleanup(coreml.uninstall)
        config.pluginmanager.register(_Counter(coreml.prediction_count), "pippin-counter")
    elif config.option.pippin_threads is not None or config.option.pippin_math:
        raise pytest.UsageError("--pippin-threads and --pippin-math need --pippin")


class _Counter:
    """Counts travel in the reports, so they add up across xdist's workers."""

    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count
        self._reported = count()
        self._total = 0
        self._tests: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        before, self._reported = self._reported, self._count()
        report.user_properties.append((PROPERTY, self._reported - before))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        made = dict(report.user_properties).get(PROPERTY)
        if isinstance(made, int) and made:
            self._total += made
            self._tests.add(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"pippin: {self._total} predictions in {len(self._tests)} tests")
