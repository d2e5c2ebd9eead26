"""The clusters that tests share. A test that needs its own uses `harness.Cluster`."""

import signal
from collections.abc import Generator, Iterator

import pytest

from chaos import network
from harness import Cluster

# Each spends most of its time waiting for a cluster.
WORKERS = 3


def pytest_configure() -> None:
    # An interrupt unwinds through the fixtures, which end their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_xdist_auto_num_workers() -> int:
    return 1 if network.obstacle() else WORKERS


@pytest.fixture(scope="session", autouse=True)
def own_loopback() -> Iterator[None]:
    """Keeps one worker's clusters from taking the ports of another's that are stopped."""
    if network.obstacle():
        yield
        return
    with network.Network([]) as alone, alone.inside(network.HUB):
        yield


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """One `shoal dev` for each worker. Leave it running, and choose names that no test shares."""
    with Cluster() as shared:
        yield shared
        assert shared.is_running(), "the shared cluster ended by itself"


@pytest.fixture(scope="session")
def pair() -> Iterator[Cluster]:
    """The same with two gateways, each in its own process, whose day lasts a second."""
    with Cluster("--osds", 3, "--gateways", 2, "--processes", "--lifecycle-day", "1s") as shared:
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
