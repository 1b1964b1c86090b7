use std::time::Duration;

use super::*;
use crate::{Mechanism, SaslConfig};

const LISTENER: &str = "listeners=IN://:9092\nlistener.security.protocol.map=IN:SASL_PLAINTEXT\n";
const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

fn plain(jaas: &str) -> String {
    let jaas = jaas.replace('\\', "\\\\").replace('\n', "\\n");
    format!(
        "{LISTENER}sasl.enabled.mechanisms=PLAIN\nlistener.name.in.plain.sasl.jaas.config={jaas}\n"
    )
}

fn sasl(settings: &Settings) -> &SaslConfig {
    settings.broker().listeners[0].sasl.as_ref().unwrap()
}

#[test]
fn jaas_has_quotes_escapes_and_comments() {
    let options = r#"username="x" /* user_no="1" **/ user_a = "p\"; \\//\101\t" user_b='it"s'"#;
    let settings = load(plain(&format!("{MODULE} Required // c\n{options} \"user_c@d\"=bare ;")));
    let users = sasl(&settings).plain_users.iter().map(|(name, it)| (&**name, &*it.0));
    assert_eq!(users.collect::<Vec<_>>(), [("a", "p\"; \\//A\t"), ("b", "it\"s"), ("c@d", "bare")]);
}

#[test]
fn bad_jaas_is_explained_without_being_quoted() {
    for (jaas, why) in [
        ("MODULE required user_a=\"hunter2\"", "must end with `;`"),
        ("MODULE required user_a=\"hunter2;", "quote is not closed"),
        ("MODULE required user_a=\"x\" hunter2;", "option 2 is not"),
        ("MODULE hunter2 user_a=\"x\";", "must follow the login module"),
        ("MODULE required password=\"hunter2\";", "no user_NAME"),
        ("MODULE required user_hunter2=\"\";", "empty name or password"),
        ("MODULE required user_a=\"x\"; hunter2", "nothing may follow"),
        ("hunter2 required user_a=\"x\";", "login module must be"),
    ] {
        let errors = errors(plain(&jaas.replace("MODULE", MODULE)));
        assert_has(&errors, why);
        assert!(!errors.contains("hunter2"), "{errors}");
    }
}

#[test]
fn what_cannot_be_enforced_stops_the_start() {
    let handler = "listener.name.in.scram-sha-256.sasl.server.callback.handler.class=a.B";
    for (more, why) in [
        ("", "would use GSSAPI"),
        ("sasl.enabled.mechanisms=", "would use no mechanism"),
        ("sasl.enabled.mechanisms=SCRAM-SHA-256,GSSAPI", "would use GSSAPI"),
        ("sasl.enabled.mechanisms=PLAIN", "set listener.name.in.plain.sasl.jaas.config"),
        (&format!("sasl.enabled.mechanisms=SCRAM-SHA-256\n{handler}"), "Java plug-ins"),
    ] {
        assert_has(&errors(format!("{LISTENER}{more}")), why);
    }
}

#[test]
fn listener_and_mechanism_have_their_own_values() {
    let settings = load(format!(
        "{LISTENER}listener.name.in.sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512\n\
         connections.max.reauth.ms=5\nlistener.name.in.scram-sha-512.connections.max.reauth.ms=0"
    ));
    assert_eq!(
        sasl(&settings).mechanisms,
        [(Mechanism::ScramSha256, Some(Duration::from_millis(5))), (Mechanism::ScramSha512, None)]
    );
}

#[test]
fn first_users_are_read_and_no_password_is_shown() {
    let key = "tailrace.scram.bootstrap.users";
    let settings = load(format!(
        "{}{key}=SCRAM-SHA-512=[name=a,password=hunter2], \
         SCRAM-SHA-256=[iterations=8192,name=b,password=\"x,]=\"]",
        plain(&format!("{MODULE} required user_a=\"hunter2\";"))
    ));
    let users = settings.first_users();
    let read: Vec<_> = users.iter().map(|it| (&*it.name, &*it.password.0, it.iterations)).collect();
    assert_eq!(read, [("a", "hunter2", 4096), ("b", "x,]=", 8192)]);
    let (effective, described) = (settings.effective(), settings.describe_broker(1, |_| true));
    assert!(!format!("{settings:?} {users:?} {effective:?} {described:?}").contains("hunter2"));

    for bad in ["PLAIN=[name=a,", "SCRAM-SHA-256=[", "SCRAM-SHA-256=[name=a,iterations=1,"] {
        let errors = errors(format!("{key}={bad}password=hunter2]"));
        assert!(errors.contains(key) && !errors.contains("hunter2"), "{errors}");
    }
}

#[test]
fn placeholder_is_never_taken_for_a_password() {
    let loads = |file: String| load_with(file, Inputs::default()).is_ok();
    let plain = |password| {
        format!(
            "{LISTENER}sasl.enabled.mechanisms=PLAIN\n\
             listener.name.in.plain.sasl.jaas.config={MODULE} required user_ann=\"{password}\";"
        )
    };
    let scram = |password| {
        format!("tailrace.scram.bootstrap.users=SCRAM-SHA-512=[name=ann,password={password}]")
    };
    assert!(loads(plain("real")) && loads(scram("real")));
    assert!(!loads(plain("${PW}")) && !loads(scram("${PW}")));
}

#[test]
fn security_key_that_reaches_no_listener_is_reported() {
    let with = |line| {
        load_with(
            format!("{LISTENER}sasl.enabled.mechanisms=SCRAM-SHA-512\n{line}"),
            Inputs::default(),
        )
    };
    let typo = with("listener.name.inn.connections.max.reauth.ms=5").unwrap_err().to_string();
    assert!(typo.contains("no listener named INN"), "{typo}");
    for (line, why) in [
        ("listener.name.in.scram-sha512.connections.max.reauth.ms=5", "no such mechanism"),
        ("listener.name.in.ssl.keystore.location=/a", "uses SASL_PLAINTEXT"),
    ] {
        let findings = format!("{:?}", with(line).unwrap().findings());
        assert!(findings.contains(why), "{findings}");
    }
}
