"""The suite's options, and the broker that its tests share."""

from collections.abc import Iterator

import pytest

from support.brokers import BROKERS, Broker, StartBroker


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--broker",
        choices=list(BROKERS),
        default="tailrace",
        help="the broker under test; `kafka` checks the tests themselves",
    )


@pytest.fixture(scope="session")
def start_broker(pytestconfig: pytest.Config) -> StartBroker:
    return BROKERS[pytestconfig.getoption("broker")]


@pytest.fixture(scope="module")
def broker(start_broker: StartBroker, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    with start_broker(tmp_path_factory.mktemp("broker")) as running:
        yield running
