"""A wrong clock and slow syncs for one process, which can be changed while it runs."""

import struct
from pathlib import Path

from support import programs

MONTH_S = 30 * 86_400


class Quirks:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.write_bytes(bytes(16))

    def variables(self) -> dict[str, str]:
        return {"LD_PRELOAD": str(programs.quirks_library()), "TAILRACE_QUIRKS": str(self._path)}

    def set_clock_ahead(self, seconds: int) -> None:
        self._write(0, seconds)

    def delay_syncs(self, seconds: float) -> None:
        """Of the metadata store and the segments. A journal's writes are as quick as ever."""
        self._write(8, int(seconds * 1e6))

    def _write(self, position: int, value: int) -> None:
        with self._path.open("r+b") as file:
            file.seek(position)
            file.write(struct.pack("=q", value))
