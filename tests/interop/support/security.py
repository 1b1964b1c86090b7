"""Certificates made with the tools that operators use, and each client's settings for them."""

from dataclasses import dataclass
from pathlib import Path

from support import programs
from support.drivers import Driver
from support.process import Argument, run

STORE_PASSWORD = "store-secret"


@dataclass(frozen=True)
class Login:
    mechanism: str
    user: str
    password: str
    # For OAUTHBEARER, where the user and the password are a client's id and secret.
    token_url: str = ""


def make_certificates(directory: Path) -> None:
    """Writes `ca.pem`, and for `broker` and `client` a key, a certificate and a PKCS12 of both.

    The client's is from a plain `x509 -req`, which before OpenSSL 3.2 writes version 1.
    """
    new: list[Argument] = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    ca, ca_key = directory / "ca.pem", directory / "ca.key"
    run([*new, "-subj", "/CN=Test CA", "-keyout", ca_key, "-out", ca])
    for name in ("broker", "client"):
        key, certificate, store = (directory / f"{name}.{end}" for end in ("key", "pem", "p12"))
        subject: list[Argument] = ["-subj", f"/O=Test/CN={name}", "-keyout", key]
        signed: list[Argument] = ["-CA", ca, "-CAkey", ca_key, "-out", certificate]
        if name == "broker":
            names = ["-addext", "subjectAltName=IP:127.0.0.1"]
            run([*new, *subject, *signed, "-addext", "basicConstraints=CA:FALSE", *names])
        else:
            request = run(["openssl", "req", "-newkey", "rsa:2048", "-nodes", *subject]).stdout
            run(["openssl", "x509", "-req", "-CAcreateserial", *signed], request)
        export: list[Argument] = ["openssl", "pkcs12", "-export", "-out", store, "-inkey", key]
        run([*export, "-in", certificate, "-passout", f"pass:{STORE_PASSWORD}"])


def driver(name: str, protocol: str, keys: Path, login: Login | None) -> Driver:
    """Over TLS, a client with no login shows its certificate."""
    if name == "java":
        url = login.token_url if login else ""
        allowed = {"JAVA_TOOL_OPTIONS": f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}"}
        return Driver(programs.java_driver, java_settings(protocol, keys, login), allowed)
    settings = {"security.protocol": protocol, "ssl.ca.location": str(keys / "ca.pem")}
    if login and login.token_url:
        settings |= {"sasl.mechanism": login.mechanism, "sasl.oauthbearer.method": "oidc"}
        settings["sasl.oauthbearer.token.endpoint.url"] = login.token_url
        settings["sasl.oauthbearer.client.id"] = login.user
        settings["sasl.oauthbearer.client.secret"] = login.password
    elif login:
        settings["sasl.mechanism"] = login.mechanism
        settings |= {"sasl.username": login.user, "sasl.password": login.password}
    else:
        settings["ssl.certificate.location"] = str(keys / "client.pem")
        settings["ssl.key.location"] = str(keys / "client.key")
    commands = {"librdkafka": programs.librdkafka_driver, "franz-go": programs.franz_go_driver}
    if login and login.token_url:
        commands["librdkafka"] = programs.librdkafka_oidc_driver
    return Driver(commands[name], settings)


def java_settings(protocol: str, keys: Path, login: Login | None) -> dict[str, str]:
    settings = {"security.protocol": protocol, "ssl.truststore.type": "PEM"}
    settings["ssl.truststore.location"] = str(keys / "ca.pem")
    if login and login.token_url:
        package = "org.apache.kafka.common.security.oauthbearer"
        settings["sasl.mechanism"] = login.mechanism
        settings["sasl.jaas.config"] = f"{package}.OAuthBearerLoginModule required;"
        settings["sasl.login.callback.handler.class"] = f"{package}.OAuthBearerLoginCallbackHandler"
        settings["sasl.oauthbearer.token.endpoint.url"] = login.token_url
        settings["sasl.oauthbearer.client.credentials.client.id"] = login.user
        settings["sasl.oauthbearer.client.credentials.client.secret"] = login.password
    elif login:
        module = "plain.Plain" if login.mechanism == "PLAIN" else "scram.Scram"
        settings["sasl.mechanism"] = login.mechanism
        settings["sasl.jaas.config"] = (
            f"org.apache.kafka.common.security.{module}LoginModule required "
            f'username="{login.user}" password="{login.password}";'
        )
    else:
        settings["ssl.keystore.location"] = str(keys / "client.p12")
        settings["ssl.keystore.password"] = STORE_PASSWORD
    return settings
