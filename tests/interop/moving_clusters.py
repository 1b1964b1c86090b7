"""Three Kafka brokers move to Tailrace, while each broker is killed in turn. It runs only by name:

tests/interop/run -n0 moving_clusters.py
"""

from collections.abc import Callable
from pathlib import Path

import pytest

from support.kafka_cluster import KraftKafka, ZooKeeperKafka
from support.moving import Plan, move

pytestmark = pytest.mark.own_cluster


def test_kafka_4_4_on_kraft_moves(tmp_path: Path, show: Callable[[str], None]) -> None:
    plan = Plan(KraftKafka, size=3, libraries=["java", "franz-go"], rebalancing="consumer")
    move(plan, tmp_path, show)


def test_kafka_2_8_on_zookeeper_moves(tmp_path: Path, show: Callable[[str], None]) -> None:
    # franz-go's transactional writer insists on `transaction.version` 2.
    move(Plan(ZooKeeperKafka, size=3, libraries=["java"], rebalancing="classic"), tmp_path, show)
