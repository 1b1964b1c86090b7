"""One interface to every client, each with its default settings.

A library is driven by a small program in `clients/`:

    DRIVER produce BOOTSTRAP TOPIC CODEC             sends stdin's records; CODEC may be `default`
    DRIVER consume BOOTSTRAP TOPIC PARTITIONS COUNT  prints COUNT records, from the start

A record is a line of fields: key, value, then each header's name and value. A field is `-` for
null, or `x` and hex digits. `consume` puts the partition and the offset first.

`DRIVER_SETTINGS` in the environment holds KEY=VALUE lines, in the client's own names. franz-go has
none, so it takes librdkafka's for TLS and SASL.

Java's also has `transact BOOTSTRAP TOPIC`, which sends stdin's records twice, aborting and then
committing.

librdkafka's `transact BOOTSTRAP TOPIC` takes a step from each line of stdin: `send VALUE`,
`offset NUMBER`, `commit` or `abort`. TOPIC is also the transactional id, and the group whose offset
in partition 0 is sent. A transaction that no step ends is left open.

franz-go's also has:

    create BOOTSTRAP TOPIC PARTITIONS [KEY=VALUE]...
    feed BOOTSTRAP TOPIC PARTITIONS FIRST  counts up in each partition until stdin ends, then
                                           prints the next number
    group BOOTSTRAP TOPIC GROUP            prints the group's state and offsets as JSON
"""

import io
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Protocol

from support import programs
from support.process import Argument, run
from support.records import Headers, Record, Stored


class Client(Protocol):
    def produce(self, bootstrap: str, topic: str, records: list[Record], codec: str) -> None: ...

    def consume(self, bootstrap: str, topic: str, partitions: int, count: int) -> list[Stored]: ...


class Driver:
    def __init__(
        self,
        command: Callable[[], list[Argument]],
        settings: Mapping[str, str] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._command = command
        lines = "".join(f"{key}={value}\n" for key, value in (settings or {}).items())
        self._variables = {"DRIVER_SETTINGS": lines, **(variables or {})}

    def produce(self, bootstrap: str, topic: str, records: list[Record], codec: str) -> None:
        command = [*self._command(), "produce", bootstrap, topic, codec]
        run(command, _lines(records), variables=self._variables)

    def consume(self, bootstrap: str, topic: str, partitions: int, count: int) -> list[Stored]:
        command = [*self._command(), "consume", bootstrap, topic, str(partitions), str(count)]
        done = run(command, variables=self._variables)
        return [_parse(line) for line in done.stdout.decode().splitlines()]


class Kcat:
    _KEY_END = b"<end of key>"
    _RECORD_END = b"<end of record>"

    def produce(self, bootstrap: str, topic: str, records: list[Record], codec: str) -> None:
        # Headers, and whether empty means null, are fixed for one run of kcat.
        for (headers, nulls), group in groupby(
            records, lambda record: (record.headers, None in (record.key, record.value))
        ):
            command: list[Argument] = ["kcat", "-P", "-b", bootstrap, "-t", topic]
            command += ["-K", self._KEY_END, "-D", self._RECORD_END]
            command += ["-Z"] if nulls else []
            command += [] if codec == "default" else ["-X", f"compression.type={codec}"]
            for name, value in headers:
                command += ["-H", name if value is None else name + b"=" + value]
            run(command, b"".join(self._delimit(record) for record in group))

    def consume(self, bootstrap: str, topic: str, partitions: int, count: int) -> list[Stored]:
        # kcat finds the partitions itself, and -e has it read each up to its high watermark.
        layout = r"%p %o %K %S %h\n%k%s"
        output = run(["kcat", "-C", "-b", bootstrap, "-t", topic, "-e", "-f", layout]).stdout
        stream = io.BytesIO(output)
        stored = []
        while line := stream.readline():
            partition, offset, key_size, value_size, headers = line[:-1].split(b" ", 4)
            key = None if key_size == b"-1" else stream.read(int(key_size))
            value = None if value_size == b"-1" else stream.read(int(value_size))
            record = Record(key, value, self._headers(headers))
            stored.append(Stored(int(partition), int(offset), record))
        return stored

    def _delimit(self, record: Record) -> bytes:
        return (record.key or b"") + self._KEY_END + (record.value or b"") + self._RECORD_END

    @staticmethod
    def _headers(shown: bytes) -> Headers:
        pairs = (header.split(b"=", 1) for header in shown.split(b",") if header)
        return tuple((name, None if value == b"NULL" else value) for name, value in pairs)


CLIENTS: dict[str, Client] = {
    "kcat": Kcat(),
    "librdkafka": Driver(programs.librdkafka_driver),
    "java": Driver(programs.java_driver),
    "franz-go": Driver(programs.franz_go_driver),
}


def abort_then_commit(bootstrap: str, topic: str, records: list[Record]) -> None:
    run([*programs.java_driver(), "transact", bootstrap, topic], _lines(records))


def _lines(records: list[Record]) -> bytes:
    lines = []
    for record in records:
        fields = [record.key, record.value, *(part for pair in record.headers for part in pair)]
        lines.append(" ".join("-" if field is None else "x" + field.hex() for field in fields))
    return "".join(line + "\n" for line in lines).encode()


def _parse(line: str) -> Stored:
    partition, offset, *encoded = line.split()
    key, value, *rest = (None if field == "-" else bytes.fromhex(field[1:]) for field in encoded)
    headers = tuple((name or b"", data) for name, data in zip(rest[::2], rest[1::2], strict=True))
    return Stored(int(partition), int(offset), Record(key, value, headers))
