"""Builds or fetches each program on first use, and gives the command that runs it."""

import fcntl
import json
import re
import sys
from functools import cache
from os import environ
from pathlib import Path
from zipfile import ZipFile

from support.process import WORKER, Argument, run

ROOT = Path(__file__).resolve().parents[3]
CLIENTS = ROOT / "tests/interop/clients"
KGO = "github.com/twmb/franz-go/pkg/kgo"
BUILD_TIMEOUT_S = 1800
ARCHIVED_JARS = ("kafka-clients", "kafka-tools", "jopt-simple", "slf4j-api", "slf4j-simple")
# With the examples, cargo picks the features that `cargo test` does, and reuses its libraries.
CARGO_BUILD = ("build", "--workspace", "--bin=tailrace", "--examples")


@cache
def tailrace() -> Path:
    if given := environ.get("TAILRACE_BINARY"):
        return Path(given)
    return _cargo_build("tailrace", *CARGO_BUILD)


@cache
def read_log_example() -> Path:
    return _cargo_build("read_log", *CARGO_BUILD)


@cache
def e2e_tests() -> Path:
    return _cargo_build("e2e", "test", "--no-run", "--workspace", "--test=e2e")


@cache
def franz_go_driver() -> list[Argument]:
    return _go_build("franz-go")


@cache
def franz_go_tests() -> Path:
    binary = _output() / "kgo.test"
    _build("go", "test", "-C", CLIENTS / "franz-go", "-c", "-vet=off", "-o", binary, KGO)
    return binary


def franz_go_sources() -> Path:
    return Path(_build("go", "list", "-C", CLIENTS / "franz-go", "-f", "{{.Dir}}", KGO).strip())


@cache
def sarama_member() -> list[Argument]:
    return _go_build("sarama")


@cache
def librdkafka_driver() -> list[Argument]:
    return _c_build("driver")


@cache
def librdkafka_member() -> list[Argument]:
    return _c_build("member")


@cache
def current_librdkafka_member() -> list[Argument]:
    """Debian's 2.0.2 lacks the consumer protocol."""
    return _c_build("member", is_current=True)


@cache
def librdkafka_workload() -> list[Argument]:
    """On a current librdkafka. Debian's 2.0.2 loses its place in long runs of faults."""
    return _c_build("workload", is_current=True)


@cache
def librdkafka_oidc_driver() -> list[Argument]:
    """On a librdkafka that can ask a provider for tokens, which Debian's cannot."""
    prefix = _build(ROOT / "tests/librdkafka/fetch").strip()
    return ["env", f"LD_LIBRARY_PATH={prefix}/lib", *librdkafka_driver()]


@cache
def quirks_library() -> Path:
    library = _output() / "quirks.so"
    _build("cc", "-O1", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("quirks.c"))
    return library


def java_driver() -> list[Argument]:
    return _java(_java_clients(), "Driver")


def java_member() -> list[Argument]:
    return _java(_java_clients(), "Member")


def java_workload() -> list[Argument]:
    return _java(_java_clients(), "Workload")


def java_word_count() -> list[Argument]:
    return _java(_java_clients(), "WordCount")


def kafka_python_member() -> list[Argument]:
    return [sys.executable, CLIENTS / "kafka_python/member.py"]


def kafkajs_member() -> list[Argument]:
    return ["node", CLIENTS / "kafkajs/member.js"]


def kafka_tool(name: str) -> list[Argument]:
    return _java(_kafka_jars(), f"org.apache.kafka.tools.{name}")


@cache
def zookeeper_kafka_jars() -> str:
    """The class path of Kafka 2.8 and its ZooKeeper."""
    return _build(ROOT / "tests/kafka/fetch", ROOT / "tests/kafka/zookeeper/pom.xml").strip() + "/*"


def _java(classpath: str, main: str) -> list[Argument]:
    quick_start = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    quick_start.append(f"-XX:SharedArchiveFile={_class_archive()}")
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *quick_start, quiet, "-cp", classpath, main]


@cache
def _kafka_jars() -> str:
    return _build(ROOT / "tests/kafka/fetch").strip() + "/*"


@cache
def _class_archive() -> Path:
    """The classes of Kafka's clients and tools, parsed and verified once for all JVMs."""
    jars = Path(_kafka_jars()).parent
    about = run(["java", "-XshowSettings:properties", "-version"]).stderr.decode()
    [home], [version] = (re.findall(rf"java\.{key} = (.+)", about) for key in ("home", "version"))
    archive = jars.with_name(f"{jars.name}-java-{version}.jsa")
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            names = (Path(home) / "lib/classlist").read_text().splitlines()
            for jar in (jar for name in ARCHIVED_JARS for jar in jars.glob(f"{name}-[0-9]*.jar")):
                with ZipFile(jar) as files:
                    names += re.findall(r"^([\w/$]+)\.class$", "\n".join(files.namelist()), re.M)
            listing, draft = _output() / "classlist", archive.with_suffix(".draft")
            listing.write_text("\n".join(names) + "\n")
            places = [f"-XX:SharedClassListFile={listing}", f"-XX:SharedArchiveFile={draft}"]
            _build("java", "-Xshare:dump", *places, "-cp", _kafka_jars())
            draft.rename(archive)
    return archive


@cache
def _java_clients() -> str:
    _build("javac", "-cp", _kafka_jars(), "-d", _output(), *CLIENTS.glob("java/*.java"))
    # The archive's jars must come first.
    return f"{_kafka_jars()}:{_output()}"


def _go_build(name: str) -> list[Argument]:
    binary = _output() / name
    _build("go", "build", "-C", CLIENTS / name, "-buildvcs=false", "-o", binary, ".")
    return [binary]


def _c_build(name: str, *, is_current: bool = False) -> list[Argument]:
    binary, options = _output() / f"librdkafka-{name}", []
    if is_current:
        prefix = _build(ROOT / "tests/librdkafka/fetch").strip()
        binary = _output() / f"current-librdkafka-{name}"
        options = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    _build("cc", "-O1", *options, "-o", binary, CLIENTS / f"librdkafka/{name}.c", "-lrdkafka")
    return [binary]


def _cargo_build(name: str, *arguments: str) -> Path:
    manifest = f"--manifest-path={ROOT}/Cargo.toml"
    output = _build("cargo", *arguments, manifest, "--message-format=json-render-diagnostics")
    built = [message for message in map(json.loads, output.splitlines()) if "target" in message]
    [executable] = [each["executable"] for each in built if each["target"]["name"] == name]
    return Path(executable)


def _output() -> Path:
    directory = ROOT / f"target/interop/worker-{WORKER}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _build(*command: Argument) -> str:
    return run(command, timeout_s=BUILD_TIMEOUT_S).stdout.decode()
