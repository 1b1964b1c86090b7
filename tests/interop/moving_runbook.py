"""The runbook moves a Kafka under load to Tailrace, of which a broker is killed.

It runs only by name: tests/interop/run -n0 moving_runbook.py
"""

from collections.abc import Callable
from pathlib import Path

import pytest

from support.kafka_cluster import KraftKafka
from support.moving import Plan, move

pytestmark = pytest.mark.own_cluster


def test_runbook_moves_a_running_kafka(tmp_path: Path, show: Callable[[str], None]) -> None:
    move(Plan(KraftKafka, size=1, libraries=["franz-go"], rebalancing="consumer"), tmp_path, show)
