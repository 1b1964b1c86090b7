"""Filesystems that can hang, fill or lose their power. They need root.

A filesystem is mounted on a loop device, which is backed by a second one, and that by an image:

    filesystem  ->  upper device  ->  lower device  ->  image
    (page cache)                      (page cache)

The lower device's page cache is a drive's volatile cache: a write stays there until the filesystem
asks for a flush. With one device the image would hold every write, flushed or not, and a missing
flush would lose nothing. A cut copies the image, and the next boot mounts the copy.
"""

import os
import random
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from support.process import run

# The image is sparse.
SIZE_BYTES = 2 << 30
SETTLE_TIMEOUT_S = 60
_PIECE_BYTES = 256 << 10


class Filesystem(StrEnum):
    EXT4 = "ext4"
    EXT4_NO_JOURNAL = "ext4_no_journal"
    XFS = "xfs"


class Cache(StrEnum):
    """What becomes of the writes that the drive had not been asked to flush."""

    LOST = "lost"
    PARTLY_KEPT = "partly kept"
    KEPT = "kept"


# With a lazy start, ext4 would go on writing its tables for minutes.
_MKFS_EXT4 = ["mkfs.ext4", "-q", "-N", "65536", "-E", "lazy_itable_init=0"]
_MKFS = {
    Filesystem.EXT4: _MKFS_EXT4,
    Filesystem.EXT4_NO_JOURNAL: [*_MKFS_EXT4, "-O", "^has_journal"],
    Filesystem.XFS: ["mkfs.xfs", "-q"],
}


class Disk:
    """Mounted at `mount_point` from each `boot` to the next, or to `close`."""

    def __init__(self, mount_point: Path, filesystem: Filesystem) -> None:
        self._mount_point = mount_point
        self._filesystem = filesystem
        self._image = mount_point.with_suffix(".img")
        self._copy = mount_point.with_suffix(".cut")
        self._mounted = ExitStack()
        mount_point.mkdir()
        self._image.touch()
        os.truncate(self._image, SIZE_BYTES)
        run([*_MKFS[filesystem], self._image])
        self._mount()

    def cut(self, cache: Cache, rng: random.Random) -> None:
        """Keeps what a drive would hold if it lost power now. Its writers must be stopped."""
        if cache == Cache.KEPT:
            os.fsync(self._lower_fd)
        elif cache == Cache.PARTLY_KEPT:
            for offset in range(0, SIZE_BYTES, _PIECE_BYTES):
                if rng.random() < 0.5:
                    # This starts the writeback of dirty pages.
                    os.posix_fadvise(self._lower_fd, offset, _PIECE_BYTES, os.POSIX_FADV_DONTNEED)
        # The kernel's own timers may still write. A copy that they overlap is of no one instant.
        deadline = time.monotonic() + SETTLE_TIMEOUT_S
        while True:
            before = self._finished_requests()
            run(["cp", "--sparse=always", self._image, self._copy])
            if before is not None and before == self._finished_requests():
                return
            assert time.monotonic() < deadline, f"{self._image} is still being written"

    def boot(self) -> None:
        """Mounts what the last cut kept. No process may have the filesystem in use."""
        self.close()
        self._copy.replace(self._image)
        if self._filesystem == Filesystem.EXT4_NO_JOURNAL:
            self._repair()
        self._mount()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Every write hangs meanwhile."""
        run(["fsfreeze", "--freeze", self._mount_point])
        try:
            yield
        finally:
            run(["fsfreeze", "--unfreeze", self._mount_point])

    @contextmanager
    def filled(self) -> Iterator[None]:
        """A file takes all the room meanwhile."""
        filler = self._mount_point / "filler"
        with filler.open("wb") as file:
            try:
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), 0, SIZE_BYTES)
                assert os.statvfs(filler).f_bavail == 0
                yield
            finally:
                filler.unlink()

    def close(self) -> None:
        self._mounted.close()

    def _mount(self) -> None:
        with ExitStack() as stack:
            self._lower, self._lower_fd = stack.enter_context(_loop_device(self._image))
            upper, _ = stack.enter_context(_loop_device(self._lower))
            stack.enter_context(_mounted([str(upper)], self._mount_point))
            self._mounted = stack.pop_all()

    def _repair(self) -> None:
        command = ["e2fsck", "-f", "-y", str(self._image)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=SETTLE_TIMEOUT_S)
        with self._mount_point.with_suffix(".fsck").open("a") as log:
            log.write(done.stdout + done.stderr)
        # 1 says that it has corrected errors.
        assert done.returncode in (0, 1), done.stdout + done.stderr

    def _finished_requests(self) -> list[str] | None:
        """The lower device's writes and discards so far, or None while a request is in flight."""
        counters = Path(f"/sys/block/{self._lower.name}/stat").read_text().split()
        writes, in_flight, discards = counters[4], counters[8], counters[11]
        return [writes, discards] if in_flight == "0" else None


@contextmanager
def tmpfs(mount_point: Path) -> Iterator[None]:
    mount_point.mkdir()
    with _mounted(["-t", "tmpfs", "-o", f"size={SIZE_BYTES}", "tmpfs"], mount_point):
        yield


@contextmanager
def _mounted(source: list[str], mount_point: Path) -> Iterator[None]:
    run(["mount", *source, mount_point])
    try:
        yield
    finally:
        run(["umount", mount_point])


@contextmanager
def _loop_device(backing: Path) -> Iterator[tuple[Path, int]]:
    """Its path and a descriptor. It goes with its last user, even if this process is killed."""
    device = Path(run(["losetup", "--find", "--show", backing]).stdout.decode().strip())
    with device.open("rb", buffering=0) as holder:
        run(["losetup", "--detach", device])
        yield device, holder.fileno()
