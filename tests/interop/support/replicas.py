"""Works on the data directories of stopped brokers: compares them, and loses their tails."""

import random
import struct
import subprocess
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from os import truncate
from pathlib import Path

from support import programs
from support.checker import Kind, Violation


def differences(data_dirs: Sequence[Path]) -> list[Violation]:
    """Every partition must hold the same batches in each directory, however it is segmented.

    An internal one may be compacted, so it is compared from the last start of an open segment.
    """
    found = []
    for name in sorted({it.name for root in data_dirs for it in _partitions(root)}):
        logs = [root / name for root in data_dirs]
        bases = (int(segment.stem) for log in logs for segment in log.glob("*.log"))
        first = max(bases, default=0) if name.startswith("__") else 0
        for copies in zip_longest(*(_batches(log, first) for log in logs)):
            if len(set(copies)) > 1:
                shown = (
                    f"{root.name} has {_show(it)}"
                    for root, it in zip(data_dirs, copies, strict=True)
                )
                found.append(Violation(Kind.REPLICAS_DIFFER, f"{name}: {', '.join(shown)}"))
                break
    return found


def damage(data_dirs: Sequence[Path]) -> list[Violation]:
    """What `tailrace log verify` objects to."""
    found = []
    for root in data_dirs:
        command = [programs.tailrace(), "log", "verify", root]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            found.append(Violation(Kind.DAMAGED, f"{root}: {(done.stdout + done.stderr)[-2000:]}"))
    return found


def lose_tails(data_dir: Path, rng: random.Random) -> int:
    """Cuts each log at or after its recovery point, and gives the bytes cut.

    A power cut may do that to a `buffered` log, and to any on a drive that ignores flushes. The
    journals go too, or they would put the bytes back.
    """
    for pattern in ("tailrace.replay-due.*", "tailrace.journal.*"):
        for path in data_dir.glob(pattern):
            path.unlink()
    lost_bytes = 0
    for partition in _partitions(data_dir):
        tail = _tail(partition)
        total_bytes = sum(size for _, size in tail)
        # The pages of a later segment may reach the disk though an earlier one's do not.
        keep_bytes = rng.choice([0, rng.randint(0, total_bytes)])
        spares_later = rng.random() < 0.25
        for segment, size in tail:
            cut_bytes = max(size - keep_bytes, 0)
            keep_bytes -= size - cut_bytes
            truncate(segment, segment.stat().st_size - cut_bytes)
            lost_bytes += cut_bytes
            if cut_bytes and spares_later:
                break
    return lost_bytes


def files(data_dir: Path) -> list[Path]:
    """Of every partition, unless they are empty."""
    found = (it for partition in _partitions(data_dir) for it in sorted(partition.iterdir()))
    return [it for it in found if it.stat().st_size]


def _tail(partition: Path) -> list[tuple[Path, int]]:
    """The segments from the recovery point on, and how many bytes of each lie past it."""
    base_offset, position = 0, 0
    if (checkpoint := partition / "tailrace.checkpoint").exists():
        magic, version, base_offset, position = struct.unpack_from(
            ">4sH8xqq", checkpoint.read_bytes()
        )
        assert (magic, version) == (b"TRCP", 2), f"{checkpoint} has another layout"
    return [
        (it, max(it.stat().st_size - (position if int(it.stem) == base_offset else 0), 0))
        for it in sorted(partition.glob("*.log"))
        if int(it.stem) >= base_offset
    ]


def _partitions(data_dir: Path) -> list[Path]:
    return sorted(it for it in data_dir.iterdir() if it.name.rpartition("-")[2].isdigit())


def _batches(partition: Path, first_offset: int) -> Iterator[bytes]:
    for segment in sorted(partition.glob("*.log")):
        with segment.open("rb") as file:
            while header := file.read(12):
                batch = header + file.read(int.from_bytes(header[8:]))
                if int.from_bytes(header[:8]) >= first_offset:
                    yield batch


def _show(batch: bytes | None) -> str:
    if batch is None:
        return "no more"
    offset, epoch, crc = struct.unpack_from(">q4xixI", batch.ljust(21, b"\0"))
    return f"offset {offset} of epoch {epoch} with CRC {crc:08x}"
