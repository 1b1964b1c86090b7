"""Gives the scripts in tests/tests/e2e/differential a Kafka to compare Tailrace with."""

import re
from pathlib import Path

from support import brokers, programs
from support.process import run


def test_tailrace_answers_as_kafka_does(tmp_path: Path) -> None:
    tests = programs.e2e_tests()
    with brokers.kafka(tmp_path, brokers.QUICK_GROUPS) as kafka:
        address = f"TAILRACE_TEST_KAFKA={kafka.bootstrap}"
        done = run(["env", address, tests, "--ignored", "differential::"], timeout_s=300)
    assert re.search(rb"test result: ok\. [1-9]\d* passed; 0 failed; 0 ignored", done.stdout)
