"""The faults that need a filesystem and a clock for each node. One node is damaged at a time."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from support import replicas
from support.cluster import Cluster, Node
from support.disks import Cache, Disk
from support.nemesis import BRIEF_S, LONG_S, Nemesis
from support.process import run
from support.quirks import MONTH_S

# Damage is found soon, and a wrong clock has its chance to delete.
SETTINGS = (
    "tailrace.scrub.interval.ms=10000",
    "tailrace.scrub.bytes.per.second=268435456",
    "log.retention.check.interval.ms=1000",
    "offsets.retention.check.interval.ms=1000",
)
_OF_SEGMENTS = (".log", ".index", ".timeindex", ".txnindex")


class SickNemesis(Nemesis):
    def __init__(
        self,
        cluster: Cluster,
        wait_for_writes: Callable[[], None],
        seed: int,
        journal: Path,
        disks: Mapping[int, Disk],
    ) -> None:
        super().__init__(cluster, wait_for_writes, seed, journal)
        self._disks = disks
        self.faults += [
            self.cut_power,
            self.flip_a_bit,
            self.cut_a_file_short,
            self.remove_a_file,
            self.hang_disks,
            self.fill_disks,
            self.jump_a_clock,
            self.slow_syncs,
        ]

    def cut_power(self) -> None:
        nodes, cache = self._one_or_all(), self._rng.choice(list(Cache))
        self._note(f"power cut of {[it.id for it in nodes]}, with the drives' caches {cache}")
        self._cluster.freeze(*nodes)
        for node in nodes:
            self._disks[node.id].cut(cache, self._rng)
        self._kill(nodes)
        for node in nodes:
            self._disks[node.id].boot()
        self._start(nodes)

    def flip_a_bit(self) -> None:
        def flip(path: Path) -> Callable[[], bool]:
            content, inode = path.read_bytes(), path.stat().st_ino
            position = self._rng.randrange(len(content))
            flipped = bytes([content[position] ^ 1 << self._rng.randrange(8)])
            with path.open("r+b") as file:
                os.pwrite(file.fileno(), flipped, position)
            self._note(f"{path} has {flipped.hex()} at {position}")
            return lambda: (
                path.stat().st_ino != inode or path.read_bytes()[position:][:1] != flipped
            )

        self._damage(flip)

    def cut_a_file_short(self) -> None:
        def cut(path: Path) -> Callable[[], bool]:
            size_bytes, inode = self._rng.randrange(path.stat().st_size), path.stat().st_ino
            os.truncate(path, size_bytes)
            self._note(f"{path} is cut to {size_bytes} bytes")
            # An index that is built again lacks the entries that earlier stops had added.
            return lambda: path.stat().st_size > size_bytes or path.stat().st_ino != inode

        self._damage(cut)

    def remove_a_file(self) -> None:
        def remove(path: Path) -> Callable[[], bool]:
            path.unlink()
            self._note(f"{path} is removed")
            return path.exists

        self._damage(remove)

    def hang_disks(self) -> None:
        with ExitStack() as faults:
            for node in self._one_or_all():
                self._note(f"the disk of {node} hangs")
                faults.enter_context(self._disks[node.id].frozen())
            self._hold(self._any_time())
        self._note("no disk hangs")

    def fill_disks(self) -> None:
        with ExitStack() as faults:
            for node in self._one_or_all():
                self._note(f"the disk of {node} is full")
                faults.enter_context(self._disks[node.id].filled())
            self._hold(self._any_time())
        self._note("no disk is full")

    def jump_a_clock(self) -> None:
        node = self._a_leader_of_either_kind()
        self._note(f"the clock of {node} is a month ahead")
        node.quirks.set_clock_ahead(MONTH_S)
        if self._rng.random() < 0.5:
            self._crash([node], self._rng.uniform(*BRIEF_S))
        self._hold(self._rng.uniform(*LONG_S))
        node.quirks.set_clock_ahead(0)
        self._note("every clock is right")

    def slow_syncs(self) -> None:
        nodes = self._one_or_all()
        self._note(f"syncs take 0.6 s on {[it.id for it in nodes]}")
        for node in nodes:
            node.quirks.delay_syncs(0.6)
        self._hold(self._rng.uniform(*LONG_S))
        for node in nodes:
            node.quirks.delay_syncs(0)

    def _damage(self, harm: Callable[[Path], Callable[[], bool]]) -> None:
        """`harm` gives a test of whether a segment's file has been put right."""
        self._cluster.wait_until_healthy()
        node = self._a_leader_of_either_kind()
        self._note(f"SIGTERM {node}")
        self._cluster.stop(node)
        files = replicas.files(node.data_dir)
        # Every kind of file has its turn, however few there are of it. Segments have half.
        kinds = sorted({it.suffix or it.name for it in files})
        kind = ".log" if self._rng.random() < 0.5 else self._rng.choice(kinds)
        path = self._rng.choice([it for it in files if (it.suffix or it.name) == kind])
        is_right = harm(path)
        # Or a later power cut could undo it behind the broker's back.
        run(["sync", "--file-system", node.data_dir])
        self._start([node])

        def is_repaired() -> bool:
            with suppress(FileNotFoundError):
                return path.suffix not in _OF_SEGMENTS or is_right()
            return False

        self._cluster.wait(f"{path} is repaired", is_repaired)
        self._cluster.wait_until_healthy()

    def _one_or_all(self) -> list[Node]:
        is_all = self._rng.random() < 0.25
        return self._cluster.nodes if is_all else [self._a_leader_of_either_kind()]
