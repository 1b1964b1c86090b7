"""Runs the commands of a page of the manual, as they stand there."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from support import programs
from support.process import run

# Longer than any `--timeout` on a page.
TIMEOUT_S = 180


class Runbook:
    """A step is the `sh` blocks under a heading. The page's first block comes before each step.

    `replacements` puts real addresses and numbers in the place of the page's examples.
    """

    def __init__(self, page: str, directory: Path, replacements: Mapping[str, str]) -> None:
        self.replacements = dict(replacements)
        self._directory = directory
        self._steps: dict[str, str] = {}
        text = (programs.ROOT / page).read_text()
        self._preamble = heading = ""
        for title, block in re.findall(r"^##+ ([^\n]+)|^```sh\n(.*?)^```", text, re.M | re.S):
            if title:
                heading = re.sub(r"^\d+\. ", "", title)
            elif self._preamble:
                self._steps[heading] = self._steps.get(heading, "") + block
            else:
                self._preamble = block
        self.untried = set(self._steps)
        (directory / "bin").mkdir()
        (directory / "bin/tailrace").symlink_to(programs.tailrace())

    def follow(self, step: str) -> str:
        """Every command must succeed. Returns what they print."""
        script = self._preamble + self._steps[step]
        for example, real in self.replacements.items():
            script = script.replace(example, real)
        path = f"{self._directory}/bin:{os.environ['PATH']}"
        shell = ["env", f"--chdir={self._directory}", f"PATH={path}", "bash", "-euo", "pipefail"]
        done = run([*shell, "-x"], f"{{\n{script}}} </dev/null\n".encode(), TIMEOUT_S)
        with (self._directory / "runbook.log").open("ab") as log:
            log.write(f"## {step}\n".encode() + done.stderr + done.stdout)
        self.untried.discard(step)
        return done.stdout.decode()
