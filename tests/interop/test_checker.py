"""The fault test's parts do their jobs: each kind of violation is caught, and each fault bites."""

import os
import random
import shutil
import socket
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from support import checker, programs, replicas, transaction_checker
from support.checker import Kind, Least
from support.network import Cut, Link, Network

LOG = ["read 0 0 a:0", "read 0 1 b:0", "read 0 2 a:2", "read 1 0 a:1"]
ACKS = [line.replace("read", "acked") for line in LOG]
COMMITS = ["fetched 0 -1", "committed 0 2", "fetched 1 -1", "fetched 0 2", "fetched 0 3"]
STORED = programs.ROOT / "tests/data/version-1"
FIRST_SEGMENT = "events-0/00000000000000000000.log"


def kinds(log: list[str], history: list[str]) -> set[Kind]:
    return {it.kind for it in checker.check(log, {"client": history}, Least(0, 0))}


def test_sound_history_passes() -> None:
    histories = {"writer": [*ACKS, "acked 1 -1 a:1"], "tailer": LOG, "group": LOG + LOG + COMMITS}
    assert checker.check([*LOG, "read 1 1 unacked:0"], histories, Least(5, 1)) == []


@pytest.mark.parametrize(
    ("log", "history", "kind"),
    [
        (LOG[:-1], ACKS, Kind.LOST),
        (LOG[1:], ACKS, Kind.LOST),
        (LOG, ["acked 0 1 c:0"], Kind.LOST),
        (LOG, ["acked 0 -1 a:4"], Kind.LOST),
        (LOG, ["acked 1 -1 a:0"], Kind.LOST),
        (LOG[:-1], LOG, Kind.LOST),
        ([*LOG, "read 0 3 a:2"], ACKS, Kind.DUPLICATED),
        (["read 0 0 a:2", "read 0 1 a:0"], [], Kind.REORDERED),
        (LOG, ["read 0 0 b:0"], Kind.TWO_VALUES),
        (LOG, ["acked 0 1 a:0"], Kind.TWO_VALUES),
        ([*LOG, "read 1 0 a:3"], [], Kind.TWO_VALUES),
        (LOG, [LOG[0], LOG[2]], Kind.SKIPPED),
        (LOG, ["committed 0 2", "fetched 0 1"], Kind.COMMIT_WENT_BACK),
        (LOG, ["committed 0 2", "fetched 0 -1"], Kind.COMMIT_WENT_BACK),
        (LOG, ["fetched 0 2", "fetched 0 1"], Kind.COMMIT_WENT_BACK),
        (LOG, ["failed a:3 OUT_OF_ORDER_SEQUENCE_NUMBER"], Kind.CLIENT_ERROR),
        ([*LOG, "failed partition 0 CORRUPT_MESSAGE"], [], Kind.CLIENT_ERROR),
    ],
)
def test_violation_is_caught(log: list[str], history: list[str], kind: Kind) -> None:
    assert kinds(log, history) == {kind}


@pytest.mark.parametrize("least", [Least(5, 1), Least(4, 2)])
def test_run_that_did_too_little_fails(least: Least) -> None:
    [violation] = checker.check(LOG, {"client": ACKS + COMMITS}, least)
    assert violation.kind == Kind.TOO_LITTLE


# A writer's first transaction is committed, its second aborted, and its third left in doubt.
WRITTEN = ["begin 0 2 0", "committing", "committed", "begin 2 4 0", "aborted"]
WRITTEN += ["begin 4 6 1", "committing"]
FIRST = ["read 0 0 t:0", "read 1 0 t:1"]
SECOND = ["read 0 2 t:2", "read 1 2 t:3"]
THIRD = ["read 0 4 t:4", "read 1 4 t:5"]


def transaction_kinds(log: list[str], writer: list[str], tailer: list[str]) -> set[Kind]:
    found = transaction_checker.check(lambda: log, {"t": lambda: writer}, {"r": lambda: tailer})
    return {it.kind for it in found}


def written(*offsets: int) -> list[str]:
    return WRITTEN + [f"fetched {partition} {it}" for partition, it in enumerate(offsets)]


@pytest.mark.parametrize(("log", "offset"), [(FIRST, -1), (FIRST + THIRD, 6)])
def test_transaction_in_doubt_may_end_either_way(log: list[str], offset: int) -> None:
    assert transaction_kinds(log, written(2, offset), log) == set()


@pytest.mark.parametrize(
    ("log", "writer", "kind"),
    [
        (FIRST + SECOND, written(2, -1), Kind.ABORTED_READ),
        (FIRST + SECOND[:1], written(2, -1), Kind.ABORTED_READ),
        (FIRST, written(4, -1), Kind.ABORTED_READ),
        (FIRST, ["begin 0 2 0", "fenced", "fetched 0 -1"], Kind.ABORTED_READ),
        (FIRST, ["begin 0 2 0", "fetched 0 -1"], Kind.ABORTED_READ),
        (FIRST[:1], written(2, -1), Kind.TORN),
        (FIRST + THIRD[1:], written(2, 6), Kind.TORN),
        (FIRST + THIRD, written(2, -1), Kind.TORN),
        (FIRST, written(2, 6), Kind.TORN),
        ([], written(2, -1), Kind.LOST_COMMIT),
        (FIRST, written(-1, -1), Kind.LOST_COMMIT),
        (FIRST, [*written(2, -1), "fetched 0 -1"], Kind.LOST_COMMIT),
        ([*FIRST, "read 0 1 t:0"], written(2, -1), Kind.DUPLICATED),
        (FIRST, [*written(2, -1), "failed INVALID_TXN_STATE"], Kind.CLIENT_ERROR),
        (FIRST, written(2), Kind.TOO_LITTLE),
    ],
)
def test_broken_transaction_is_caught(log: list[str], writer: list[str], kind: Kind) -> None:
    assert transaction_kinds(log, writer, []) == {kind}


@pytest.mark.parametrize("early", [SECOND, THIRD])
def test_aborted_read_is_caught_though_the_log_ends_sound(early: list[str]) -> None:
    assert Kind.ABORTED_READ in transaction_kinds(FIRST, written(2, -1), FIRST + early)


def test_tailer_that_misses_part_of_a_transaction_is_caught() -> None:
    assert transaction_kinds(FIRST + THIRD, written(2, 6), FIRST[1:] + THIRD) == {Kind.SKIPPED}


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        (["ends 1 7 7"], []),
        (["ends 1 6 7"], [Kind.HANGING]),
        (["ends 1 7 7", "open t PrepareCommit"], [Kind.HANGING]),
        ([], [Kind.TOO_LITTLE]),
    ],
)
def test_hanging_transaction_is_caught(lines: list[str], found: list[Kind]) -> None:
    assert [it.kind for it in transaction_checker.check_ends(["ends 0 5 5", *lines], 2)] == found


@pytest.fixture
def copies(tmp_path: Path) -> list[Path]:
    return [shutil.copytree(STORED, tmp_path / name) for name in "abc"]


def test_replicas_may_be_segmented_differently(copies: list[Path]) -> None:
    first, second = sorted(copies[1].glob("events-0/*.log"))
    first.write_bytes(first.read_bytes() + second.read_bytes())
    second.unlink()
    assert replicas.differences(copies) == []


@pytest.mark.parametrize("harm", ["epoch", "record", "short", "missing"])
def test_replica_that_differs_is_caught(copies: list[Path], harm: str) -> None:
    segment = copies[2] / FIRST_SEGMENT
    data = bytearray(segment.read_bytes())
    if harm == "short":
        max(segment.parent.glob("*.log")).write_bytes(b"")
    elif harm == "missing":
        shutil.rmtree(segment.parent)
    else:
        data[15 if harm == "epoch" else -1] ^= 1
        segment.write_bytes(data)
    assert [it.kind for it in replicas.differences(copies)] == [Kind.REPLICAS_DIFFER]


def test_damage_that_every_replica_shares_is_caught(copies: list[Path]) -> None:
    assert replicas.damage(copies) == []
    for root in copies:
        (root / FIRST_SEGMENT).write_bytes((root / FIRST_SEGMENT).read_bytes()[:-1] + b"\xff")
    assert [it.kind for it in replicas.damage(copies)] == [Kind.DAMAGED] * 3


def test_only_journals_and_bytes_past_the_recovery_point_are_lost(tmp_path: Path) -> None:
    (partition := tmp_path / "events-0").mkdir()
    checkpoint = struct.pack(">4sHqqq", b"TRCP", 2, 14, 10, 40)
    (partition / "tailrace.checkpoint").write_bytes(checkpoint)
    segments = [partition / f"{offset:020}.log" for offset in (0, 10, 20)]
    outcomes = set()
    for seed in range(50):
        for segment in segments:
            segment.write_bytes(bytes(100))
        (journal := tmp_path / "tailrace.journal.0").touch()
        lost_bytes = replicas.lose_tails(tmp_path, random.Random(seed))
        assert not journal.exists()
        sizes = tuple(segment.stat().st_size for segment in segments)
        assert (sizes[0], sizes[1] >= 40, sum(sizes)) == (100, True, 300 - lost_bytes)
        outcomes.add(sizes)
    assert (100, 40, 0) in outcomes
    assert len(outcomes) > 10


LINK = Link(caller=1, callee=2, listener="TEST")


@pytest.fixture
def linked() -> Iterator[tuple[Network, socket.socket, socket.socket]]:
    with (
        closing(Network(lambda: {LINK.caller: os.getpid()})) as network,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        server.settimeout(60)
        port = network.proxy(LINK.callee, LINK.listener, server.getsockname()[1])
        with socket.create_connection(("127.0.0.1", port), 60) as near, server.accept()[0] as far:
            far.settimeout(60)
            yield network, near, far


def test_black_hole_holds_only_its_own_link(
    linked: tuple[Network, socket.socket, socket.socket],
) -> None:
    network, near, far = linked
    network.cut([LINK._replace(caller=3), LINK._replace(listener="OTHER")], Cut.BLACK_HOLE)
    near.sendall(b"1")
    assert far.recv(1) == b"1"

    network.cut([LINK], Cut.BLACK_HOLE)
    near.sendall(b"2")
    far.settimeout(0.2)
    with pytest.raises(TimeoutError):
        far.recv(1)
    network.heal()
    far.settimeout(60)
    assert far.recv(1) == b"2"


def test_reset_reaches_both_ends(linked: tuple[Network, socket.socket, socket.socket]) -> None:
    network, near, far = linked
    near.sendall(b"1")
    assert far.recv(1) == b"1"
    network.cut([LINK], Cut.RESET)
    for end in (near, far):
        with pytest.raises(ConnectionResetError):
            end.recv(1)
