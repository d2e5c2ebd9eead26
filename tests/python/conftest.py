"""The cluster that tests share. A test that needs its own uses `harness.Cluster`."""

import signal
from collections.abc import Generator, Iterator

import pytest

from harness import Cluster


def pytest_configure() -> None:
    # An interrupt unwinds through the fixtures, which end their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """One `shoal dev` for each worker. Leave it running, and choose names that no test shares."""
    with Cluster() as shared:
        yield shared
        assert shared.is_running(), "the shared cluster ended by itself"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for name, value in getattr(item, "funcargs", {}).items():
            if isinstance(value, Cluster):
                report.sections.append((f"Log of {name}", value.log()))
    return report
