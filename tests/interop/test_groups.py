"""Group consumers of five client libraries skip no record, whatever happens around them.

A scenario mostly waits for timeouts, so the selected ones run side by side, each on its own broker.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from support import programs
from support.brokers import QUICK_GROUPS, StartBroker
from support.members import (
    CONSUMER_PROTOCOL,
    CURRENT_MEMBERS,
    MEMBERS,
    PARTITIONS,
    PROGRAMS,
    Group,
    Member,
    consumer_protocol_settings,
)

SHORT_SESSION_MS = 6_000
# For scenarios that an eviction on a busy machine would spoil.
LONG_SESSION_MS = 120_000

COOPERATIVE = {
    "java": "partition.assignment.strategy="
    "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
    "librdkafka": "partition.assignment.strategy=cooperative-sticky",
}


def survives_joins_deaths_and_restarts(group: Group, settings: Sequence[str] = ()) -> None:
    add = partial(group.add, SHORT_SESSION_MS, settings)
    leader = add()
    group.wait_for_shares(6)
    add()
    add()
    group.wait_for_shares(2, 2, 2)

    group.kill(leader)
    group.wait_for_shares(3, 3)

    for crash in (True, False):
        group.broker.restart(crash=crash)
        group.wait_for_shares(3, 3)

    for _ in range(5):
        add()
    group.wait_for_shares(1, 1, 1, 1, 1, 1, 0)
    group.finish()

    # Live members would hide lost offsets by committing them again.
    for member in list(group.alive):
        group.kill(member)
    group.broker.restart(crash=True)
    committed = group.end_offset
    group.start_feeding()
    heir = add()
    group.wait_for_shares(6)
    assert [min(offsets) for offsets in heir.read.values()] == [committed] * PARTITIONS


def cooperative_members_give_up_only_what_moves(group: Group, strategy: str) -> None:
    old = [group.add(LONG_SESSION_MS, [strategy]) for _ in range(2)]
    group.wait_for_shares(3, 3)
    assert group.describe().protocol == "cooperative-sticky"
    for member in old:
        member.revoked.clear()

    new = group.add(LONG_SESSION_MS, [strategy])
    group.wait_for_shares(2, 2, 2)
    assert sorted(old[0].revoked + old[1].revoked) == sorted(new.owned)


def static_member_returns_without_a_rebalance(group: Group) -> None:
    def add(name: str) -> None:
        group.add(LONG_SESSION_MS, [f"group.instance.id={name}"])

    add("leader")
    group.wait_for_shares(6)
    add("second")
    add("third")
    group.wait_for_shares(2, 2, 2)

    for name in ("leader", "second"):
        gone = group.alive[0]
        group.kill(gone)
        for member in group.alive:
            member.revoked.clear()
        add(name)
        group.wait_for_shares(2, 2, 2)
        assert group.alive[-1].owned == gone.owned
        assert [member.revoked for member in group.alive] == [[], [], []]


def consumers_give_up_only_what_moves_and_a_static_one_returns(group: Group) -> None:
    def add(name: str) -> Member:
        settings = [CONSUMER_PROTOCOL, f"group.instance.id={name}"]
        return group.add(LONG_SESSION_MS, settings, topic="^even.s")

    old = [add("first"), add("second")]
    group.wait_for_shares(3, 3)
    described = group.describe()
    assert (described.type, described.protocol) == ("consumer", "uniform")
    for member in old:
        member.revoked.clear()
    new = add("third")
    group.wait_for_shares(2, 2, 2)
    assert sorted(old[0].revoked + old[1].revoked) == sorted(new.owned)

    owned = set(new.owned)
    for member in old:
        member.revoked.clear()
    group.stop(new)
    heir = add("third")
    group.wait_for_shares(2, 2, 2)
    assert (heir.owned, [member.revoked for member in group.alive]) == (owned, [[], [], []])


def moves_to_the_consumer_protocol_and_back(group: Group, classic: Sequence[str]) -> None:
    """Each process is replaced in turn, and the coordinator is killed while the group is mixed."""
    for _ in range(2):
        group.add(LONG_SESSION_MS, classic)
    group.wait_for_shares(3, 3)
    upgraded = [CONSUMER_PROTOCOL, "group.remote.assignor=range"]
    for turn, (settings, kind) in enumerate(
        [
            (upgraded, "consumer"),
            (upgraded, "consumer"),
            (classic, "consumer"),
            (classic, "classic"),
        ]
    ):
        group.add(LONG_SESSION_MS, settings)
        group.wait_for_shares(2, 2, 2)
        if turn == 0:
            group.broker.restart(crash=True)
            group.wait_for_shares(2, 2, 2)
            # A client tries only once to leave.
            group.wait_for_commits()
        group.stop(group.alive[0])
        group.wait_for_shares(3, 3)
        assert group.describe().type == kind


Scenario = Callable[[Group], None]

SCENARIOS: dict[str, tuple[str, Scenario]] = {
    f"{client}-survives": (client, survives_joins_deaths_and_restarts) for client in MEMBERS
}
for client, strategy in COOPERATIVE.items():
    SCENARIOS[f"{client}-cooperative-survives"] = (
        client,
        partial(survives_joins_deaths_and_restarts, settings=[strategy]),
    )
    SCENARIOS[f"{client}-cooperative-moves-little"] = (
        client,
        partial(cooperative_members_give_up_only_what_moves, strategy=strategy),
    )
    SCENARIOS[f"{client}-static-returns"] = (client, static_member_returns_without_a_rebalance)
for client in CURRENT_MEMBERS:
    SCENARIOS[f"{client}-consumer-survives"] = (
        client,
        partial(survives_joins_deaths_and_restarts, settings=[CONSUMER_PROTOCOL]),
    )
    SCENARIOS[f"{client}-consumer-moves-little"] = (
        client,
        consumers_give_up_only_what_moves_and_a_static_one_returns,
    )
# One starts from eager members, and the other from cooperative ones.
for client, classic in [("java", []), ("current-librdkafka", [COOPERATIVE["librdkafka"]])]:
    SCENARIOS[f"{client}-migrates"] = (
        client,
        partial(moves_to_the_consumer_protocol_and_back, classic=classic),
    )


def play(name: str, start_broker: StartBroker, directory: Path) -> None:
    client, scenario = SCENARIOS[name]
    session_ms = SHORT_SESSION_MS if name.endswith("survives") else LONG_SESSION_MS
    settings = [*QUICK_GROUPS, *consumer_protocol_settings(session_ms)]
    with start_broker(directory, settings) as broker, Group(broker, client, directory) as group:
        group.start_feeding()
        scenario(group)
        group.finish()


@pytest.fixture(scope="module")
def outcomes(
    request: pytest.FixtureRequest,
    start_broker: StartBroker,
    replicas: int,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[dict[str, Future[None]]]:
    selected = {item.name for item in request.session.items}
    names = [name for name in SCENARIOS if f"test_group[{name}]" in selected]
    ours = request.config.getoption("broker") == "tailrace"
    # Build first, so that no two threads write one program.
    programs.franz_go_driver()
    for name in names:
        PROGRAMS[SCENARIOS[name][0]]()
    if ours:
        programs.tailrace()
    with ThreadPoolExecutor(max_workers=6 // replicas if ours else 2) as pool:
        yield {
            name: pool.submit(play, name, start_broker, tmp_path_factory.mktemp(name))
            for name in names
        }


@pytest.mark.parametrize("name", SCENARIOS)
def test_group(outcomes: dict[str, Future[None]], name: str) -> None:
    outcomes[name].result()
