"""Runs a command to its end, within a time limit, and reports what it said if it fails."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

Argument = str | bytes | Path

# Which of pytest-xdist's processes this is, and how many there are.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))


def run(
    command: Sequence[Argument],
    stdin: bytes = b"",
    timeout_s: float = 90,
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    shown = " ".join(os.fsdecode(argument) for argument in command)[:500]
    try:
        env = {**os.environ, **(variables or {})}
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=timeout_s, env=env)
    except subprocess.TimeoutExpired as late:
        raise AssertionError(f"{shown} ran over {timeout_s} s:\n{_tail(late.stderr)}") from None
    if done.returncode != 0:
        said = _tail(done.stdout) + _tail(done.stderr)
        raise AssertionError(f"{shown} exited with {done.returncode}:\n{said}")
    return done


def _tail(output: bytes | None) -> str:
    return (output or b"")[-4000:].decode(errors="replace")
