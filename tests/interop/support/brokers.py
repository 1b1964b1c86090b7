"""Starts a broker process on a free loopback port, and always ends it."""

import re
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from support import programs
from support.process import Argument, run

START_TIMEOUT_S = 300
STOP_TIMEOUT_S = 60


class Broker:
    """A running broker. Leaving its `with` block stops it and checks that it stopped cleanly."""

    def __init__(self, command: Sequence[Argument], directory: Path, clean_exit: int) -> None:
        self.data_dir = directory / "data"
        self._clean_exit = clean_exit
        self._log = directory / "stderr.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        try:
            self.bootstrap = self._wait_until_listening()
        except BaseException:
            self._kill()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            status = self._process.wait(STOP_TIMEOUT_S)
        finally:
            self._kill()
        log = self._log.read_text()
        assert status == self._clean_exit, f"the broker exited with {status}:\n{log}"
        assert "panicked" not in log, log

    def create_topic(self, name: str, partitions: int = 1, settings: Sequence[str] = ()) -> None:
        arguments = ["create", self.bootstrap, name, str(partitions), *settings]
        run([*programs.franz_go_driver(), *arguments])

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


def tailrace(directory: Path, settings: Sequence[str] = ()) -> Broker:
    place: list[Argument] = ["--data-dir", directory / "data", "--listen", "127.0.0.1:0"]
    overrides = [argument for setting in settings for argument in ("--override", setting)]
    return Broker([programs.tailrace(), "serve", *place, *overrides], directory, clean_exit=0)


def kafka(directory: Path, settings: Sequence[str] = ()) -> Broker:
    command: list[Argument] = [programs.ROOT / "tests/kafka/start", directory, *settings]
    return Broker(command, directory, clean_exit=128 + signal.SIGTERM)


BROKERS = {"tailrace": tailrace, "kafka": kafka}
