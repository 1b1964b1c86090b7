"""franz-go's own integration tests, unchanged, at the version in clients/franz-go/go.mod."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pytest

from support import programs
from support.brokers import QUICK_GROUPS, StartBroker, free_port
from support.members import consumer_protocol_settings
from support.process import Argument, run

# docs/reference/compatibility.md lists these.
LEFT_OUT = {"TestOAuthAuth"}
# They have brokers of their own.
SCRAM = {"TestSCRAMAuth", "TestSCRAMAuthBadCredentials"}
# It stops reading once any two topics have given records, and one can be `__consumer_offsets`.
RACY, RACY_TRIES = "Test848RegexBrokerResolves", 12
# By a part of the reason that each gives.
SKIP_THEMSELVES = {
    "still takes produce v2": {"TestIssueProduceBrokerTooOldFailsRecords"},
}


def integration_tests() -> set[str]:
    """The tests that take a broker's address from the environment, through any chain of helpers.

    The others use mocks, or no broker.
    """
    files = programs.franz_go_sources().glob("*_test.go")
    source = re.sub(r"^\s*//.*", "", "".join(file.read_text() for file in files), flags=re.M)
    mentions: dict[str, set[str]] = defaultdict(set)
    for declaration in re.split(r"^(?=func |var |type |const )", source, flags=re.M):
        if function := re.match(r"func (?:\(.*?\) )?(\w+)", declaration):
            mentions[function[1]].update(re.findall(r"\w+", declaration))
    # It fills in the addresses, and shares its name with methods that have nothing to do with them.
    del mentions["init"]
    found = {"KGO_SEEDS", "scramSeeds", "oauthSeeds"}
    while more := {name for name, words in mentions.items() if words & found} - found:
        found |= more
    return {name for name in found if name.startswith("Test")}


def messages(output: str) -> dict[str, str]:
    """What each test logged, from the output of `-test.v`."""
    said: dict[str, str] = defaultdict(str)
    for name, lines in re.findall(r"^=== \w+ +(\S+)\n((?: .*\n)*)", output, re.M):
        said[name] += lines
    return said


def wins_its_race(settings: dict[str, str]) -> bool:
    """A run that waits for a topic in vain, or fails in any other way, is a failure."""
    command: list[Argument] = [programs.franz_go_tests(), "-test.v", f"-test.run=^{RACY}$"]
    output = subprocess.run(command, env=settings, capture_output=True, text=True).stdout
    lost = re.search(r"did not consume from.*--- FAIL: \w+ \(1?\d\.", output, re.S)
    assert lost or f"--- PASS: {RACY}" in output, output
    return not lost


def test_franz_gos_integration_tests_pass(
    start_broker: StartBroker,
    replicas: int,
    tmp_path: Path,
    show: Callable[[str], None],
) -> None:
    tests = integration_tests() - LEFT_OUT - SCRAM - ({RACY} if replicas > 1 else set())
    assert {"TestGroupETL", "TestTxnEtl", "TestShareGroupETL", "TestClient_Produce"} <= tests
    command: list[Argument] = [programs.franz_go_tests(), "-test.v", "-test.timeout=600s"]
    command += ["-test.parallel=8", f"-test.run=^({'|'.join(sorted(tests))})$"]
    overrides = [*QUICK_GROUPS, *consumer_protocol_settings(session_ms=45_000)]
    with start_broker(tmp_path, overrides) as broker, (tmp_path / "kgo.log").open("wb") as log:
        settings = {"KGO_SEEDS": broker.bootstrap, "KGO_TEST_RF": str(replicas)}
        settings["KGO_TEST_RECORDS"] = "50000"
        done = subprocess.run(command, env=settings, stdout=subprocess.PIPE, stderr=log, text=True)
        if replicas > 1:
            assert any(wins_its_race(settings) for _ in range(RACY_TRIES))
    (tmp_path / "kgo.out").write_text(done.stdout)
    failed = re.findall(r"--- FAIL: (\S+)", done.stdout)
    assert done.returncode == 0, f"{failed} failed: see {tmp_path}\n{done.stdout[-8000:]}"

    passed, skipped = (
        set(re.findall(rf"--- {verdict}: (\S+)", done.stdout)) for verdict in ("PASS", "SKIP")
    )
    assert tests <= passed | skipped
    said = messages(done.stdout)
    expected = SKIP_THEMSELVES
    assert skipped == set().union(*expected.values())
    assert {why: {name for name in skipped if why in said[name]} for why in expected} == expected
    show(f"franz-go at RF {replicas}: {len(tests & passed)} of {len(tests)} pass, the rest skip")


def test_franz_gos_scram_tests_pass(
    start_broker: StartBroker, tmp_path: Path, pytestconfig: pytest.Config
) -> None:
    if pytestconfig.getoption("broker") != "tailrace":
        pytest.skip("the first user comes from a setting of Tailrace's")
    users = (f"SCRAM-SHA-{bits}=[name=ann,password=secret]" for bits in (256, 512))
    settings = [
        f"listeners=SASL_PLAINTEXT://127.0.0.1:{free_port()}",
        "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
        f"tailrace.scram.bootstrap.users={','.join(users)}",
    ]
    command: list[Argument] = [programs.franz_go_tests(), "-test.v", "-test.run=^TestSCRAMAuth"]
    with start_broker(tmp_path, settings) as broker:
        for bits in (256, 512):
            login = {"KGO_TEST_SCRAM": f"ann:secret:{bits}", "KGO_SEEDS": broker.bootstrap}
            done = run(command, variables={**login, "KGO_TEST_SCRAM_SEEDS": broker.bootstrap})
            passed = set(re.findall(r"--- PASS: (\S+)", done.stdout.decode()))
            assert passed == SCRAM


def test_the_manual_lists_the_tests_that_do_not_run() -> None:
    manual = (programs.ROOT / "docs/reference/compatibility.md").read_text()
    assert set(re.findall(r"`(Test[\w/]+)`", manual)) >= LEFT_OUT.union(*SKIP_THEMSELVES.values())
