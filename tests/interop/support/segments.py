"""Reads segment files three ways: by hand, with Kafka's DumpLogSegments and with `log dump`."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import programs
from support.isolation import becomes
from support.process import run
from support.records import CODECS, Record

# A batch's base offset, its length, and its last record's offset less the base.
_OFFSETS = struct.Struct(">qi11xi")


def wait_until_written(partition: Path, end_offset: int) -> None:
    """A running broker may have acknowledged batches that are still only in its journal."""
    becomes(lambda: _end_offset(partition), end_offset)


def _end_offset(partition: Path) -> int:
    """After the last whole batch of the newest segment."""
    segment = max(partition.glob("*.log"))
    data, position, end_offset = segment.read_bytes(), 0, int(segment.stem)
    while position + _OFFSETS.size <= len(data):
        base_offset, length, last_delta = _OFFSETS.unpack_from(data, position)
        position += 12 + length
        if position <= len(data):
            end_offset = base_offset + last_delta + 1
    return end_offset


def codecs(partition: Path) -> Iterator[tuple[int, str]]:
    """Each batch's base offset and codec."""
    for segment in sorted(partition.glob("*.log")):
        data, position = segment.read_bytes(), 0
        while position < len(data):
            base_offset, length, attributes = struct.unpack_from(">qi9xh", data, position)
            yield base_offset, CODECS[attributes & 7]
            position += 12 + length


_COMPLAINT = re.compile(
    r"^.*(mismatch|out of order|not indexed|non-consecutive|invalid bytes|isvalid: false"
    r"|corrupt|exception|ignoring unknown).*$",
    re.IGNORECASE | re.MULTILINE,
)
# With --deep-iteration, Kafka 4.4 says this of every segment that does not start at offset 0.
_FALSE_ALARM = re.compile(r"Non-consecutive offsets in .*\n  -1 is followed by \d+\n(?!  )")


def kafka_dump(files: list[Path], *options: str) -> str:
    """DumpLogSegments' output. It exits 0 on most faults, so its complaints are raised here."""
    names = ",".join(str(file) for file in files)
    done = run([*programs.kafka_tool("DumpLogSegments"), *options, "--files", names])
    output, errors = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    complaints = [found[0] for found in _COMPLAINT.finditer(output)]
    complaints += _FALSE_ALARM.sub("", errors).splitlines()
    if complaints:
        raise AssertionError("DumpLogSegments complains:\n" + "\n".join(complaints[:20]))
    return output


def kafka_offsets_and_times(partition: Path) -> list[tuple[int, int]]:
    """Every record's offset and timestamp, as DumpLogSegments reads them."""
    output = kafka_dump(sorted(partition.glob("*.log")), "--deep-iteration")
    found = re.findall(r"^\| offset: (\d+) \w+Time: (-?\d+)", output, re.MULTILINE)
    return [(int(offset), int(timestamp)) for offset, timestamp in found]


def tailrace_dump(partition: Path) -> list[tuple[int, int, Record]]:
    """Every record's offset, timestamp and content, as `tailrace log dump` reads them."""
    records = []
    for segment in sorted(partition.glob("*.log")):
        for line in run(
            [programs.tailrace(), "log", "dump", segment, "--json"]
        ).stdout.splitlines():
            for shown in json.loads(line)["records"]:
                headers = tuple(
                    (_bytes(header["key"]) or b"", _bytes(header["value"]))
                    for header in shown["headers"]
                )
                record = Record(_bytes(shown["key"]), _bytes(shown["value"]), headers)
                records.append((shown["offset"], shown["timestamp"], record))
    return records


def _bytes(shown: Any) -> bytes | None:
    if shown is None:
        return None
    return shown.encode() if isinstance(shown, str) else base64.b64decode(shown["base64"])
