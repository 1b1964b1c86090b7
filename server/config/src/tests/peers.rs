use super::*;
use crate::SecurityProtocol::{Plaintext, SaslPlaintext, SaslSsl};
use crate::{Credential, Login, Mechanism};

const FILE: &str = "listeners=IN://:9092,SASL_PLAINTEXT://:9094
listener.security.protocol.map=IN:SASL_PLAINTEXT,C:SASL_SSL
controller.listener.names=C
sasl.enabled.mechanisms=SCRAM-SHA-512
";
const SCRAM: &str = "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512";

#[test]
fn lone_broker_takes_a_secure_route_without_credentials() {
    for (line, listener) in [
        ("inter.broker.listener.name=in", "IN"),
        ("security.inter.broker.protocol=sasl_plaintext", "SASL_PLAINTEXT"),
    ] {
        let settings =
            load(format!("{FILE}{SCRAM}\n{line}\nsasl.mechanism.controller.protocol=PLAIN"));
        assert_eq!(warnings(&settings), "");
        let config = settings.broker();
        let routes = [&config.inter_broker, config.controller.as_ref().unwrap()];
        assert_eq!(
            routes.map(|it| (&*it.listener, it.protocol, &*it.mechanism)),
            [(listener, SaslPlaintext, "SCRAM-SHA-512"), ("C", SaslSsl, "PLAIN")]
        );
    }
    let unset = load(FILE);
    assert_eq!((unset.broker().inter_broker.protocol, &*warnings(&unset)), (Plaintext, ""));
}

#[test]
fn route_that_kafka_refuses_is_a_warning_alone_and_an_error_in_a_cluster() {
    for (lines, why) in [
        ("inter.broker.listener.name=IN\nsecurity.inter.broker.protocol=SSL", "only one of"),
        ("inter.broker.listener.name=OUT", "not in listener.security.protocol.map"),
        ("inter.broker.listener.name=C", "is in controller.listener.names"),
        ("security.inter.broker.protocol=SSL", "not among the advertised listeners"),
        ("inter.broker.listener.name=IN", "is GSSAPI, which IN has not enabled"),
    ] {
        assert_has(&warnings(&load(format!("{FILE}{lines}"))), why);
        assert_has(&errors(format!("{FILE}{lines}\ncontroller.quorum.voters=1@a:1,2@b:1")), why);
    }
}

#[test]
fn login_comes_from_the_jaas_entry_of_the_listener_and_mechanism() {
    let key = "listener.name.c.scram-sha-256.sasl.jaas.config";
    let login = |options: &str, mechanism| {
        let settings = load(format!("{FILE}{key}=Module required {options};"));
        settings.outgoing("c", mechanism).map(|it| it.login.unwrap())
    };
    let good = "username=ann password=\"hunter2\"";
    assert_eq!(
        login(good, "SCRAM-SHA-256"),
        Ok(Credential::Password(Login::new(Mechanism::ScramSha256, "ann", "hunter2")))
    );
    for (options, mechanism, why) in [
        (good, "PLAIN", "listener.name.c.plain.sasl.jaas.config needs a username"),
        (good, "GSSAPI", "is not PLAIN"),
        ("password=hunter2", "SCRAM-SHA-256", "needs a username"),
        ("username=ann password=\"${hunter2}\"", "SCRAM-SHA-256", "placeholder"),
    ] {
        let error = login(options, mechanism).unwrap_err();
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
}
