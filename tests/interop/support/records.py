"""The records that the tests write, and the form in which every reader reports them."""

import random
from dataclasses import dataclass

Headers = tuple[tuple[bytes, bytes | None], ...]

# In the order of their ids in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: Headers = ()

    def __repr__(self) -> str:
        return f"Record({self.key!r:.40}, {self.value!r:.60}, {self.headers!r:.80})"


@dataclass(frozen=True)
class Stored:
    partition: int
    offset: int
    record: Record


def in_order(records: list[Record]) -> list[Stored]:
    """What a reader must see once `records` are written to a new topic of one partition."""
    return [Stored(0, offset, record) for offset, record in enumerate(records)]


def varied(seed: str) -> list[Record]:
    """Text, binary, null, empty and large records, with and without headers.

    Header values hold no NUL, comma or newline, which kcat cannot show.
    """
    rng = random.Random(seed)
    every_byte = bytes(range(256))
    headers: Headers = (
        (b"origin", seed.encode()),
        (b"origin", b"a repeated name"),
        ("größe".encode(), every_byte[128:]),
        (b"empty", b""),
        (b"null", None),
    )
    return [
        Record(every_byte, every_byte[::-1]),
        Record(None, b"no key"),
        Record(b"no value", None),
        Record(b"", b"empty key"),
        Record(b"empty value", b""),
        Record("ключ".encode(), "值\n".encode()),
        Record(b"large", rng.randbytes(1000) * 300),
        *(Record(b"%d" % i, rng.randbytes(rng.randrange(1, 60)) * 9, headers) for i in range(200)),
    ]


def bulk(seed: str, count: int, size_bytes: int) -> list[Record]:
    """Records with distinct keys, whose values no codec shrinks by much more than a fifth."""
    rng = random.Random(seed)
    padding = bytes(size_bytes // 5)
    return [
        Record(f"{seed}-{i}".encode(), rng.randbytes(size_bytes - len(padding)) + padding)
        for i in range(count)
    ]
