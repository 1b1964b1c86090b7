"""Times how soon a large group of the consumer protocol is stable, on Tailrace and on Apache Kafka.

CI does not run it: `tests/interop/run -n0 rebalance_times.py`. Each broker has its default settings
for groups, and runs alone. The members are franz-go clients in one process. A group counts as
stable once their callbacks have given them every partition, and none has two more than another.
"""

import os
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pytest

from support import programs
from support.brokers import BROKERS
from support.process import run

MEMBERS = os.environ.get("TAILRACE_REBALANCE_MEMBERS", "100")
PARTITIONS = os.environ.get("TAILRACE_REBALANCE_PARTITIONS", "1000")
ROUNDS = os.environ.get("TAILRACE_REBALANCE_ROUNDS", "10")
TOPIC = "wide"


@pytest.mark.parametrize("name", BROKERS)
def test_rebalance_times(name: str, tmp_path: Path, show: Callable[[str], None]) -> None:
    driver = programs.franz_go_driver()
    with BROKERS[name](tmp_path) as broker:
        broker.create_topic(TOPIC, int(PARTITIONS))
        command = [*driver, "rebalances", broker.bootstrap, TOPIC, PARTITIONS, MEMBERS, ROUNDS]
        output = run(command, timeout_s=300 + 60 * int(ROUNDS)).stdout.decode()
        described = run([*driver, "group", broker.bootstrap, TOPIC, TOPIC]).stdout
    assert b'"type":"consumer"' in described

    times: defaultdict[str, list[float]] = defaultdict(list)
    for event, seconds in map(str.split, output.splitlines()):
        times[event].append(float(seconds))
    assert len(times["join"]) == int(ROUNDS)
    for event, all_s in times.items():
        show(
            f"{name}, {MEMBERS} members, {PARTITIONS} partitions, {event}: "
            f"median {statistics.median(all_s):.2f} s, longest {max(all_s):.2f} s, of {len(all_s)}"
        )
