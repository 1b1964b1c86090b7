"""Starts a broker process on a free loopback port, and always ends it."""

import random
import re
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Protocol, Self

from support import programs
from support.process import WORKER, WORKERS, Argument, run

START_TIMEOUT_S = 300
STOP_TIMEOUT_S = 60


QUICK_GROUPS = ("group.initial.rebalance.delay.ms=0",)

# Each worker has ports of its own, so that none takes one that another has found free.
_own_ports = range(10_000 + WORKER, 32_000, WORKERS)
_unused_ports = iter(random.sample(_own_ports, len(_own_ports)))


class Broker(ABC):
    """A running broker or cluster. Leaving its `with` block stops it, which must go cleanly."""

    bootstrap: str
    data_dir: Path

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, failure: object, *_: object) -> None: ...

    @abstractmethod
    def restart(self, *, crash: bool) -> None:
        """Stops it, with `kill -9` if `crash`, and starts it at the same address."""

    def create_topic(self, name: str, partitions: int = 1, settings: Sequence[str] = ()) -> None:
        arguments = ["create", self.bootstrap, name, str(partitions), *settings]
        run([*programs.franz_go_driver(), *arguments])


class LoneBroker(Broker):
    def __init__(self, command: Sequence[Argument], directory: Path, clean_exit: int) -> None:
        self.data_dir = directory / "data"
        self._command = command
        self._clean_exit = clean_exit
        self._logs = (directory / f"stderr-{life}.log" for life in count())
        self._start()

    def __exit__(self, *_: object) -> None:
        self._stop(signal.SIGTERM, self._clean_exit)

    def restart(self, *, crash: bool) -> None:
        if crash:
            self._stop(signal.SIGKILL, -signal.SIGKILL)
        else:
            self._stop(signal.SIGTERM, self._clean_exit)
        self._start()

    def _start(self) -> None:
        self._log = next(self._logs)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stderr=log)
        try:
            self.bootstrap = self._wait_until_listening()
        except BaseException:
            self._kill()
            raise

    def _stop(self, how: signal.Signals, expected_status: int) -> None:
        self._process.send_signal(how)
        try:
            status = self._process.wait(STOP_TIMEOUT_S)
        finally:
            self._kill()
        log = self._log.read_text()
        assert status == expected_status, f"the broker exited with {status}:\n{log}"
        assert "panicked" not in log, log

    def _wait_until_listening(self) -> str:
        deadline = time.monotonic() + START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            if found := re.search(r"listening on (127\.0\.0\.1:\d+)\D", self._log.read_text()):
                return found[1]
            time.sleep(0.02)
        raise AssertionError(f"the broker did not start:\n{self._log.read_text()}")

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()


def free_port() -> int:
    """One below the kernel's own range, so that no connection takes it during a restart."""
    for port in _unused_ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no loopback port is free")


def tailrace(directory: Path, settings: Sequence[str] = ()) -> Broker:
    place: list[Argument] = ["--data-dir", directory / "data"]
    if not any(setting.startswith("listeners=") for setting in settings):
        place += ["--listen", f"127.0.0.1:{free_port()}"]
    settings = ["tailrace.http.listener=127.0.0.1:0", *settings]
    overrides = [argument for setting in settings for argument in ("--override", setting)]
    return LoneBroker([programs.tailrace(), "serve", *place, *overrides], directory, clean_exit=0)


def kafka(directory: Path, settings: Sequence[str] = ()) -> Broker:
    start: list[Argument] = [programs.ROOT / "tests/kafka/start", "--port", str(free_port())]
    return LoneBroker([*start, directory, *settings], directory, clean_exit=128 + signal.SIGTERM)


class StartBroker(Protocol):
    def __call__(self, directory: Path, settings: Sequence[str] = ()) -> Broker: ...


BROKERS: dict[str, StartBroker] = {"tailrace": tailrace, "kafka": kafka}
