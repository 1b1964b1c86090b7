"""Gives the scripts in tests/e2e/differential a Kafka to compare Tailrace with."""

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


def test_tailrace_denies_as_kafka_does(tmp_path: Path) -> None:
    tests = programs.e2e_tests()
    plain, sasl, controller = (f"127.0.0.1:{brokers.free_port()}" for _ in range(3))
    jaas = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_alice="alice";'
    settings = [
        f"listeners=PLAINTEXT://{plain},SASL_PLAINTEXT://{sasl},CONTROLLER://{controller}",
        "listener.security.protocol.map="
        "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        f"controller.quorum.voters=1@{controller}",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        "sasl.enabled.mechanisms=PLAIN",
        f"listener.name.sasl_plaintext.plain.sasl.jaas.config={jaas}",
        *brokers.QUICK_GROUPS,
    ]
    with brokers.kafka(tmp_path, settings):
        addresses = f"TAILRACE_TEST_KAFKA_WITH_ACLS={plain},{sasl}"
        done = run(["env", addresses, tests, "--ignored", "acls::"], timeout_s=300)
    assert b"test result: ok. 1 passed; 0 failed" in done.stdout
