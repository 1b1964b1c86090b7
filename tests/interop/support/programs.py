"""Builds or fetches each program on first use, and gives the command that runs it."""

import json
from functools import cache
from pathlib import Path

from support.process import Argument, run

ROOT = Path(__file__).resolve().parents[3]
CLIENTS = ROOT / "tests/interop/clients"
BUILD_TIMEOUT_S = 1800


@cache
def tailrace() -> Path:
    return _cargo_build("--package=tailrace-tools", "--bin=tailrace")


@cache
def read_log_example() -> Path:
    return _cargo_build("--package=tailrace-engine", "--example=read_log")


@cache
def franz_go_driver() -> list[Argument]:
    binary = _output() / "franz-go"
    _build("go", "build", "-C", CLIENTS / "franz-go", "-buildvcs=false", "-o", binary, ".")
    return [binary]


@cache
def librdkafka_driver() -> list[Argument]:
    binary = _output() / "librdkafka"
    _build("cc", "-O1", "-o", binary, CLIENTS / "librdkafka/driver.c", "-lrdkafka")
    return [binary]


@cache
def java_driver() -> list[Argument]:
    _build("javac", "-cp", _kafka_jars(), "-d", _output(), CLIENTS / "java/Driver.java")
    return _java(f"{_output()}:{_kafka_jars()}", "Driver")


def kafka_tool(name: str) -> list[Argument]:
    return _java(_kafka_jars(), f"org.apache.kafka.tools.{name}")


def _java(classpath: str, main: str) -> list[Argument]:
    quick_start = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *quick_start, quiet, "-cp", classpath, main]


@cache
def _kafka_jars() -> str:
    return _build(ROOT / "tests/kafka/fetch").strip() + "/*"


def _cargo_build(*target: str) -> Path:
    manifest = f"--manifest-path={ROOT}/Cargo.toml"
    output = _build("cargo", "build", manifest, "--message-format=json-render-diagnostics", *target)
    messages = [json.loads(line) for line in output.splitlines()]
    [executable] = [message["executable"] for message in messages if message.get("executable")]
    return Path(executable)


def _output() -> Path:
    directory = ROOT / "target/interop"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _build(*command: Argument) -> str:
    return run(command, timeout_s=BUILD_TIMEOUT_S).stdout.decode()
