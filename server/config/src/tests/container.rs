use std::fs;

use tempfile::NamedTempFile;

use super::*;
use crate::{ClientFile, Credential, Login, Mechanism, Place};

fn with(file: &str, env: &[(&str, &str)]) -> Result<Settings, ConfigError> {
    load_with(file, Inputs { env: pairs(env), ..Inputs::default() })
}

fn private(content: impl AsRef<[u8]>) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[test]
fn stores_and_passwords_are_files_among_the_secrets() {
    let (_file, path) = private("hunter2\r\n");
    let store = ("KAFKA_SSL_KEYSTORE_FILENAME", "node.jks");
    let settings =
        with("listeners=SSL://:1", &[store, ("KAFKA_SSL_KEY_CREDENTIALS", &path)]).unwrap();
    let tls = settings.broker().listeners[0].tls.clone().unwrap();
    assert_eq!(tls.identity.place, Place::File("/etc/kafka/secrets/node.jks".into()));
    assert_eq!(tls.key_password.unwrap().0, "hunter2");

    let missing = with("", &[("KAFKA_SSL_KEYSTORE_CREDENTIALS", "no-such-file")]).unwrap_err();
    assert_has(&missing.to_string(), "/etc/kafka/secrets/no-such-file: No such file");
    let both = with("", &[store, ("KAFKA_SSL_KEYSTORE_LOCATION", "/other.jks")]).unwrap_err();
    assert_has(&both.to_string(), "has another value");
}

#[test]
fn listeners_follow_the_advertised_variable_only_if_nothing_sets_them() {
    let map = "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT\n";
    let advertised = ("KAFKA_ADVERTISED_LISTENERS", "A://kafka:1,B://[::1]:2");
    let bound = |settings: &Settings| -> Vec<_> {
        settings.broker().listeners.iter().map(|it| format!("{}:{}", it.host, it.port)).collect()
    };
    for env in [&[advertised][..], &[advertised, ("KAFKA_LISTENERS", "")]] {
        let settings = with(map, env).unwrap();
        assert_eq!(bound(&settings), [":1", ":2"]);
        assert_has(&warnings(&settings), "so it is A://:1,B://:2, on every interface");
    }
    let lone = with("", &[("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://localhost:9092")]).unwrap();
    assert_eq!(bound(&lone), ["127.0.0.1:9092"]);
    let own = with(&format!("{map}listeners=A://a:3,B://b:4"), &[advertised]).unwrap();
    assert_eq!(bound(&own), ["a:3", "b:4"]);
    assert_eq!(bound(&load("advertised.listeners=PLAINTEXT://kafka:1")), ["127.0.0.1:9092"]);
}

#[test]
fn client_protocol_passes_only_beside_a_listener_that_has_it() {
    let env = [("KAFKA_SECURITY_PROTOCOL", "SSL")];
    let secure = with("listeners=SSL://:1\nssl.keystore.location=/a", &env).unwrap();
    assert_has(&warnings(&secure), "security.protocol has no effect");
    assert_has(&with("", &env).unwrap_err().to_string(), "no listener has that protocol");
}

const JAAS: &str = r#"// Comments { are skipped
KafkaServer {
    org.apache.kafka.common.security.scram.ScramLoginModule required username="s" password="t";
    org.apache.kafka.common.security.plain.PlainLoginModule required
        username="node" password="pw" /* two */ user_node="pw";
};
own.KafkaServer{ org.apache.kafka.common.security.plain.PlainLoginModule required user_bob="b"; };
KafkaClient { org.apache.kafka.common.security.plain.PlainLoginModule required username=c password=d; };
"#;

const SASL: &str = "listeners=ANY://:1,OWN://:2,SET://:3
listener.security.protocol.map=ANY:SASL_PLAINTEXT,OWN:SASL_PLAINTEXT,SET:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.set.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
  required user_cy=\"c\";";

fn options(path: &str) -> String {
    format!("-Xmx1G -Djava.security.auth.login.config={path} -Dother=1")
}

fn password(mechanism: Mechanism, user: &str, password: &str) -> Option<Credential> {
    Some(Credential::Password(Login::new(mechanism, user, password)))
}

#[test]
fn jaas_file_gives_users_and_logins_where_no_setting_does() {
    for text in [JAAS.to_owned(), format!("\u{feff}{}", JAAS.replace('\n', "\r\n"))] {
        let (_file, path) = private(text);
        let env = [("KAFKA_OPTS", &*options(&path))];
        let settings = with(SASL, &env).unwrap();
        let listeners = settings.broker().listeners.iter();
        let users = listeners.flat_map(|it| it.sasl.as_ref().unwrap().plain_users.keys());
        assert_eq!(Vec::from_iter(users), ["node", "bob", "cy"]);
        let login =
            |mechanism: Mechanism| settings.outgoing("any", mechanism.name()).unwrap().login;
        assert_eq!(login(Mechanism::Plain), password(Mechanism::Plain, "node", "pw"));
        assert_eq!(login(Mechanism::ScramSha512), password(Mechanism::ScramSha512, "s", "t"));

        let (client, _) = private("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN");
        let client = ClientFile::read_with(client.path(), &pairs::<Vec<_>>(&env)).unwrap();
        assert_eq!(client.outgoing.login, password(Mechanism::Plain, "c", "d"));
    }
}

#[test]
fn bad_jaas_file_is_explained_by_its_line_without_being_quoted() {
    for (text, why) in [
        ("KafkaServer {\nM required\n user_a=\"hunter2\"\n};", ":4: a login module's options must"),
        ("KafkaServer {\nM required a=\"hunter2\n b=\"x\";\n};", ":2: a quote is not closed"),
        ("KafkaServer {\nM required a=\u{201c}hunter2\u{201d};\n};", ":2: quotes must be straight"),
        ("KafkaServer {\nM required a=hunter2;", ":2: the section must end"),
        ("# hunter2\nKafkaServer {};", ":1: a section must begin"),
        ("KafkaServer {};\nKafkaServer {};", ":2: an earlier section"),
        ("KafkaClient { M required a=hunter2; };", "in the KafkaServer section"),
    ] {
        let (_file, path) = private(text);
        let text = with(SASL, &[("KAFKA_OPTS", &options(&path))]).unwrap_err().to_string();
        assert_has(&text, why);
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn jaas_file_is_not_opened_unless_it_is_needed() {
    let env = [("KAFKA_OPTS", &*options("/no/such/file"))];
    assert_eq!(warnings(&with("", &env).unwrap()), "");
    assert_has(&with(SASL, &env).unwrap_err().to_string(), "JAAS file /no/such/file: No such");
}
