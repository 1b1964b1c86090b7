"""Measures for how long a fault stops the writers' acknowledgements."""

import time
from collections.abc import Callable

from support import programs
from support.cluster import Cluster
from support.process import run
from support.workload import PARTITIONS, TOPIC, Workload

# An acknowledgement that was on its way at the fault has been printed by then.
IN_FLIGHT_S = 0.3


def spread_leaders(cluster: Cluster) -> None:
    cluster.wait_until_healthy()
    run([*programs.franz_go_driver(), "elect", cluster.bootstrap])
    cluster.wait("every node leads", lambda: set(cluster.leaders(TOPIC)) == set(cluster.nodes))


def longest_pauses(
    cluster: Cluster, workload: Workload, fault: Callable[[], object], watch_s: float = IN_FLIGHT_S
) -> dict[str, list[float]]:
    """By writer and partition, from the fault until each has gone on later than `watch_s`."""
    for writer in workload.writers:
        writer.refresh()
    start = time.monotonic()
    fault()
    acked_at = {(writer, it): start for writer in workload.writers for it in range(PARTITIONS)}
    seconds = {writer.name: [0.0] * PARTITIONS for writer in workload.writers}

    def all_have_resumed() -> bool:
        for writer in workload.writers:
            before, longest = writer.counts.copy(), seconds[writer.name]
            writer.refresh()
            now = time.monotonic()
            for it in range(PARTITIONS):
                if writer.counts["acked", it] > before["acked", it]:
                    longest[it] = max(longest[it], round(now - acked_at[writer, it], 2))
                    acked_at[writer, it] = now
        return min(acked_at.values()) > start + watch_s

    cluster.wait("writes resume", all_have_resumed, every_s=0.01)
    return seconds
