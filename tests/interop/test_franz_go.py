"""franz-go's own integration tests, unchanged, at the version in clients/franz-go/go.mod."""

import re
import subprocess
from pathlib import Path

import pytest

from support import programs
from support.brokers import QUICK_GROUPS, StartBroker, free_port
from support.process import Argument, run

# docs/compatibility.md gives the reason for each.
LEFT_OUT = {"TestOAuthAuth", "TestTxnEtl"}
SKIP_THEMSELVES = {
    "Test848RegexBrokerResolves",
    "TestConsumeRegexShareSkipsInternal",
    "TestGroupETL/range/848",
    "TestGroupETL/sticky/848",
    "TestGroupETL/sticky/848/static",
    "TestGroupSimple/848",
    "TestIssueProduceBrokerTooOldFailsRecords",
    "TestShareGroup",
    "TestShareGroupAckOnClose",
    "TestShareGroupETL",
    "TestShareGroupOffsetsAdmin",
}


def integration_tests() -> set[str]:
    """The tests that use the broker in KGO_SEEDS. The others use mocks, or no broker."""
    found = set()
    for file in programs.franz_go_sources().glob("*_test.go"):
        for name, body in re.findall(r"^func (Test\w+)\((.*?)^}", file.read_text(), re.M | re.S):
            if re.search(r"\b(newTestClient|tmpTopic\w*|adm)\(", body):
                found.add(name)
    return found


def test_franz_gos_integration_tests_pass(
    start_broker: StartBroker, replicas: int, tmp_path: Path, pytestconfig: pytest.Config
) -> None:
    tests = integration_tests() - LEFT_OUT
    assert {"TestGroupETL", "TestClient_Produce"} <= tests
    command: list[Argument] = [programs.franz_go_tests(), "-test.v", "-test.timeout=240s"]
    command += ["-test.parallel=8", f"-test.run=^({'|'.join(sorted(tests))})$"]
    with start_broker(tmp_path, QUICK_GROUPS) as broker, (tmp_path / "kgo.log").open("wb") as log:
        settings = {"KGO_SEEDS": broker.bootstrap, "KGO_TEST_RF": str(replicas)}
        settings["KGO_TEST_RECORDS"] = "50000"
        done = subprocess.run(command, env=settings, stdout=subprocess.PIPE, stderr=log, text=True)
    assert done.returncode == 0, f"see {log.name}\n{done.stdout[-8000:]}"

    passed, skipped = (
        set(re.findall(rf"--- {verdict}: (\S+)", done.stdout)) for verdict in ("PASS", "SKIP")
    )
    assert tests <= passed | skipped
    if pytestconfig.getoption("broker") == "tailrace":
        assert skipped == SKIP_THEMSELVES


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
            assert passed == {"TestSCRAMAuth", "TestSCRAMAuthBadCredentials"}


def test_the_manual_lists_the_tests_that_do_not_run() -> None:
    manual = (programs.ROOT / "docs/compatibility.md").read_text()
    assert set(re.findall(r"`(Test[\w/]+)`", manual)) >= LEFT_OUT | SKIP_THEMSELVES
