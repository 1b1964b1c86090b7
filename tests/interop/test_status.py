"""The status page in headless Chromium, and `tailrace top` on a terminal."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from support import programs
from support.brokers import QUICK_GROUPS, Broker, free_port, tailrace
from support.process import run

PATIENCE_S = 60
MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = f"{MARKUP}\x1b[2J\u202e"
SPELLED = MARKUP + r"\u{1b}[2J\u{202e}"

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture
def http() -> str:
    return f"127.0.0.1:{free_port()}"


def start(directory: Path, http: str) -> Broker:
    return tailrace(directory, [*QUICK_GROUPS, f"tailrace.http.listener={http}"])


@pytest.fixture
def page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page()
        browser.close()


def kcat(broker: Broker, *arguments: str, stdin: bytes = b"") -> None:
    run(["kcat", "-b", broker.bootstrap, *arguments], stdin)


def replay_from_the_disk(broker: Broker, client_id: str) -> None:
    for path in broker.data_dir.glob("history-0/*.log"):
        with path.open("rb") as segment:
            os.fsync(segment.fileno())
            os.posix_fadvise(segment.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    kcat(broker, "-C", "-t", "history", "-e", "-f", "", "-X", f"client.id={client_id}")


def write_history(broker: Broker) -> None:
    kcat(broker, "-P", "-t", "history", stdin=(b"x" * 1000 + b"\n") * 4000)


def test_page_draws_the_broker_and_keeps_names_as_text(
    tmp_path: Path, http: str, page: Page
) -> None:
    faults: list[str] = []
    requests: list[str] = []
    page.on("pageerror", lambda it: faults.append(str(it)))
    page.on("console", lambda it: faults.append(it.text))
    page.on("request", lambda it: requests.append(it.url))
    with start(tmp_path, http) as broker:
        write_history(broker)
        kcat(broker, "-G", MARKUP, "-o", "beginning", "-e", "-f", "", "history")
        write_history(broker)
        # This empties the memory tail.
        broker.restart(crash=False)

        page.goto(f"http://{http}/")
        expect(page.locator("#cold")).to_have_text("Nobody is reading cold data.")
        expect(page.locator("#lags td")).to_have_text([MARKUP, "history", "4,000"])
        expect(page.locator("#brokers td").nth(2)).to_contain_text(broker.bootstrap)
        expect(page.locator("#disk td").first).to_contain_text(str(broker.data_dir))
        expect(page.locator("#shards td").nth(1)).to_have_text(re.compile(r"^\d+%$"))

        deadline = time.monotonic() + PATIENCE_S
        while SPELLED not in page.locator("#cold").inner_text():
            assert time.monotonic() < deadline, "the page does not name the reader"
            replay_from_the_disk(broker, HOSTILE)
        expect(page.locator("img")).to_have_count(0)
        for series in ["#bytes .area.orange", "#latency .line.orange"]:
            expect(page.locator(series)).to_have_attribute("d", re.compile(r"^M[-\d. MLZh]+$"))
        expect(page.locator("#bytes text").first).to_have_text("0 B/s")
        expect(page.locator("#bytes svg")).to_contain_text(re.compile("[KM]iB/s"))

        with page.expect_response(re.compile("history=12h")):
            page.get_by_role("link", name="12 hours").click()
        assert not faults
        assert all(it.startswith(f"http://{http}/") for it in requests)

    expect(page.locator("#state")).to_have_text("no answer")
    expect(page.locator("#problems")).to_contain_text("The figures are from")


class Terminal:
    def __init__(self, screen: int, process: subprocess.Popen[bytes]) -> None:
        self.screen, self.process = screen, process

    def shows(self, text: str, within_s: float = PATIENCE_S) -> bool:
        seen, deadline = b"", time.monotonic() + within_s
        while text.encode() not in seen and (left_s := deadline - time.monotonic()) > 0:
            if select.select([self.screen], [], [], left_s)[0]:
                seen += os.read(self.screen, 65536)
        assert b"\x1b[2J" not in seen
        return text.encode() in seen


@contextmanager
def top(http: str) -> Iterator[Terminal]:
    """The block must make it quit, and it must leave the terminal as it was."""
    with ExitStack() as stack:
        screen, line = pty.openpty()
        stack.callback(os.close, screen)
        stack.callback(os.close, line)
        termios.tcsetwinsize(line, (30, 120))
        modes = termios.tcgetattr(line)
        command = [str(programs.tailrace()), "top", "--http", http]
        process = stack.enter_context(subprocess.Popen(command, stdin=line, stdout=line))
        stack.callback(process.kill)
        terminal = Terminal(screen, process)
        assert terminal.shows("q quits")
        assert termios.tcgetattr(line) != modes
        yield terminal
        assert terminal.shows("\x1b[?25h\x1b[?1049l")
        assert process.wait(PATIENCE_S) == 0
        assert termios.tcgetattr(line) == modes


def test_top_follows_a_broker_through_a_restart(tmp_path: Path, http: str) -> None:
    with ExitStack() as outlasting:
        with start(tmp_path, http) as broker:
            write_history(broker)
            with top(http) as terminal:
                terminal.process.send_signal(signal.SIGTERM)
            terminal = outlasting.enter_context(top(http))
        assert terminal.shows("These figures are old")

        with start(tmp_path, http) as broker:
            deadline = time.monotonic() + PATIENCE_S
            while not terminal.shows(MARKUP + r"\u{1b}[2J", within_s=1):
                assert time.monotonic() < deadline, "top does not name the reader"
                replay_from_the_disk(broker, HOSTILE)
            os.write(terminal.screen, b"q")
