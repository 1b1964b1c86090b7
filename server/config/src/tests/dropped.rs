//! A setting that guards data is honoured or stops the start. It is never dropped.

use super::*;
use crate::{Edit, Objection, Target};

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

fn with_env(file: &str, env: &[(&str, &str)]) -> Result<Settings, ConfigError> {
    load_with(file, Inputs { env: pairs(env), ..Inputs::default() })
}

#[test]
fn blank_variable_that_would_hide_a_guard_stops_the_start() {
    let authorizer = format!("authorizer.class.name={AUTHORIZER}");
    for (file, variable) in [
        ("log.retention.ms=-1", "KAFKA_LOG_RETENTION_MS"),
        ("log.retention.minutes=-1", "KAFKA_CFG_LOG_RETENTION_MINUTES"),
        ("log.cleanup.policy=compact", "KAFKA_LOG_CLEANUP_POLICY"),
        ("log.flush.interval.ms=1", "KAFKA_LOG_FLUSH_INTERVAL_MS"),
        ("min.insync.replicas=2", "KAFKA_MIN_INSYNC_REPLICAS"),
        ("log.dirs=/data", "KAFKA_LOG_DIRS"),
        ("broker.rack=a", "KAFKA_BROKER_RACK"),
        ("controller.quorum.voters=2@b:9093", "KAFKA_CONTROLLER_QUORUM_VOTERS"),
        ("process.roles=broker,controller", "KAFKA_CONTROLLER_QUORUM_VOTERS"),
        ("ssl.cipher.suites=TLS_AES_256_GCM_SHA384", "KAFKA_SSL_CIPHER_SUITES"),
        (&authorizer, "KAFKA_AUTHORIZER_CLASS_NAME"),
    ] {
        let text = with_env(file, &[(variable, " ")]).unwrap_err().to_string();
        assert_has(&text, &format!("${variable}: "));
        assert_has(&text, "is blank");
    }
    assert_has(&errors(format!("{authorizer}\nauthorizer.class.name=")), ":2: ");
}

#[test]
fn variable_does_not_cut_a_retention_that_kafka_would_keep() {
    let refusal = with_env("log.retention.ms=-1", &[("KAFKA_CFG_LOG_RETENTION_HOURS", "168")]);
    assert_has(&refusal.unwrap_err().to_string(), ":1: log.retention.ms differs from");
    let settings = with_env("log.retention.hours=168", &[("KAFKA_LOG_RETENTION_MS", "-1")]);
    assert_eq!(settings.unwrap().topic(&pairs(&[])).log.retention, None);
}

#[test]
fn blank_that_hides_any_other_value_is_noted() {
    for (file, variable) in [
        ("tailrace.cores=0", "KAFKA_TAILRACE_CORES"),
        ("tailrace.http.listener=127.0.0.1:1", "KAFKA_TAILRACE_HTTP_LISTENER"),
    ] {
        let settings = with_env(file, &[(variable, "")]).unwrap();
        assert_has(&warnings(&settings), "is blank here, which hides its value at");
    }
}

#[test]
fn blank_is_refused_wherever_kafka_refuses_it() {
    let keys = "log.retention.ms log.roll.ms node.id log.dirs listeners advertised.listeners \
                process.roles controller.listener.names create.topic.policy.class.name";
    for key in keys.split_whitespace() {
        assert_has(&errors(format!("{key}=")), &format!(":1: {key} is blank"));
    }
    assert_eq!(warnings(&load("broker.rack=\nsuper.users=\ntailrace.memory.bytes=")), "");
}

#[test]
fn bitnamis_variables_are_honoured() {
    let env =
        [("KAFKA_CFG_LOG_RETENTION_HOURS", "-1"), ("KAFKA_CFG_AUTHORIZER_CLASS_NAME", AUTHORIZER)];
    let settings = with_env("", &env).unwrap();
    assert_eq!(settings.topic(&pairs(&[])).log.retention, None);
    assert!(settings.authorizer().is_some());
    assert_eq!(warnings(&settings), "");

    let both = [("KAFKA_CFG_LOG_RETENTION_HOURS", "-1"), ("KAFKA_LOG_RETENTION_HOURS", "1")];
    assert_has(&with_env("", &both).unwrap_err().to_string(), "has another value in");
}

#[test]
fn unknown_key_that_looks_like_a_guard_stops_the_start() {
    for (line, subject, nearest) in [
        ("log.retention.hour=-1", "retention", "log.retention.hours"),
        ("log.retension.ms=-1", "retention", "log.retention.ms"),
        ("retention.ms=-1", "retention", "use log.retention.ms"),
        ("cleanup.policy=compact", "retention", "use log.cleanup.policy"),
        ("KAFKA_LOG_RETENTION_MS=-1", "retention", "log.retention.ms"),
        ("export KAFKA_LOG_RETENTION_MS=-1", "retention", ""),
        ("flush.messages=1", "durability", "use log.flush.interval.messages"),
        ("min.in.sync.replicas=2", "durability", "min.insync.replicas"),
        ("replication.factor=3", "durability", ""),
        ("data.dir=/data", "where data is kept", ""),
        ("log.drs=/data", "where data is kept", "log.dirs"),
        ("authoriser.class.name=x", "security", "authorizer.class.name"),
        ("listener.name.a.ssl.keystore.locaton=x", "security", "a.ssl.keystore.location"),
    ] {
        let text = errors(line);
        assert_has(&text, &format!(":1: this looks meant for {subject}, but "));
        assert!(text.ends_with(nearest), "{text}");
    }
    let text = with_env("", &[("KAFKA_CLIENT_PASSWORDS", "hunter2")]).unwrap_err().to_string();
    assert!(text.contains("meant for security") && !text.contains("hunter2"), "{text}");
}

#[test]
fn effect_that_is_not_delivered_is_refused() {
    for file in [
        "cordoned.log.dirs=*",
        "log.cleaner.enable=false",
        "metadata.log.dir=/metadata",
        "controller.listener.names=C\nlistener.name.c.ssl.engine.factory.class=com.example.Tls",
        "security.providers=com.example.Fips",
        "rsm.config.encryption.enabled=true",
        "config.providers=env\nssl.key.password=${env:PASSWORD}",
    ] {
        assert_has(&errors(file), "cannot be honoured");
    }
    let settings = load("");
    for (key, value) in [("cordoned.log.dirs", "*"), ("log.cleaner.threads", "0")] {
        let edits = [(key.to_owned(), Edit::Set(value.to_owned()))];
        let objection = settings.alter(Target::Broker, pairs(&[]), &edits).unwrap_err();
        assert!(
            matches!(&objection, Objection::Invalid(why) if why.contains(key)),
            "{objection:?}"
        );
    }
}

#[test]
fn node_that_is_pointed_at_another_never_runs_alone() {
    let file = |bound: &str, server: &str| {
        format!(
            "process.roles=broker,controller\ncontroller.listener.names=C\n\
             listeners=PLAINTEXT://127.0.0.1:9092,C://{bound}\n\
             controller.quorum.bootstrap.servers={server}"
        )
    };
    for (bound, other) in [
        ("127.0.0.1:9093", "127.0.0.1:9193"),
        ("127.0.0.1:9093", "127.0.0.2:9093"),
        (":9093", "192.0.2.1:9093"),
    ] {
        assert_has(&errors(file(bound, other)), &format!("names {other}, which is not this node"));
    }
    for (bound, own) in [(":9093", "localhost:9093"), ("127.0.0.1:9093", "localhost:9093")] {
        assert!(load(file(bound, own)).broker().quorum.can_run_alone);
    }
    assert_has(&errors("process.roles=broker"), "names no other node");
}

#[test]
fn keys_of_a_controller_listener_in_use_draw_no_warning() {
    let settings = load(
        "controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093\ncontroller.listener.names=CONTROLLER
listeners=PLAINTEXT://a:9092,CONTROLLER://a:9093
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SSL
listener.name.controller.ssl.keystore.location=/key.pem
listener.name.controller.ssl.truststore.location=/trust.pem
listener.name.controller.ssl.client.auth=required",
    );
    assert_eq!(warnings(&settings), "");
}
