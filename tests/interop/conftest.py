"""The suite's options, and the broker that its tests share."""

from collections.abc import Callable, Iterator

import pytest

from support.brokers import BROKERS, Broker, StartBroker
from support.cluster import Cluster

# The files that `--replicas=3` runs.
REPLICATED = {
    f"test_{it}.py" for it in ("clients", "franz_go", "groups", "shares", "tools", "transactions")
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--broker",
        choices=list(BROKERS),
        default="tailrace",
        help="the broker under test; `kafka` checks the tests themselves",
    )
    parser.addoption(
        "--replicas",
        type=int,
        choices=[1, 3],
        default=1,
        help="with 3, the tests of clients, groups and tools get a cluster in place of a broker",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "own_cluster: starts three Tailrace brokers in any case")
    if config.getoption("replicas") > 1 and config.getoption("broker") != "tailrace":
        raise pytest.UsageError("only Tailrace can be started as a cluster")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("replicas") > 1:
        items[:] = [item for item in items if item.path.name in REPLICATED]
    if config.getoption("broker") != "tailrace":
        items[:] = [item for item in items if not item.get_closest_marker("own_cluster")]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, line in getattr(report, "user_properties", []):
            if name == "shown":
                terminalreporter.write_line(line)


@pytest.fixture
def show(record_property: Callable[[str, object], None]) -> Callable[[str], None]:
    """Prints a line at the end of the run, even if the test passes."""
    return lambda line: record_property("shown", line)


@pytest.fixture(scope="session")
def replicas(pytestconfig: pytest.Config) -> int:
    """How many brokers `start_broker` starts, and the default replication factor."""
    return int(pytestconfig.getoption("replicas"))


@pytest.fixture(scope="session")
def start_broker(pytestconfig: pytest.Config, replicas: int) -> StartBroker:
    return Cluster if replicas > 1 else BROKERS[pytestconfig.getoption("broker")]


@pytest.fixture(scope="module")
def broker(start_broker: StartBroker, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    with start_broker(tmp_path_factory.mktemp("broker")) as running:
        yield running
