use std::fs;

use super::*;
use crate::{ClientFile, Credential, Edit, Login, Mechanism, Target};

const PROVIDERS: &str = "config.providers=env,file,d
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider
config.providers.d.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
";

const ENV: [(&str, &str); 4] = [
    ("QUOTED", "'hunter2'"),
    ("PW", "hunter2"),
    ("COUNT", "7"),
    ("KAFKA_STORE_PASSWORD", "${env:PW}"),
];

/// `DIR` stands for a directory that holds `in/secrets`, `in/pw` and `out`.
fn with(lines: &str) -> Result<Settings, ConfigError> {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    fs::create_dir(at("in")).unwrap();
    fs::write(at("in/secrets"), "\u{feff}# note\r\nann = first\r\nann: hunter2 \r\n").unwrap();
    fs::write(at("in/pw"), "hunter2\n").unwrap();
    fs::write(at("out"), "ann=hunter2").unwrap();
    std::os::unix::fs::symlink(at("out"), at("in/link")).unwrap();
    let file = format!("{PROVIDERS}{lines}").replace("DIR", dir.path().to_str().unwrap());
    let env = ENV.into_iter().filter(|(name, _)| lines.contains(name)).collect::<Vec<_>>();
    load_with(file, Inputs { env: pairs(&env), ..Inputs::default() })
}

fn user_with(password: &str) -> String {
    format!("tailrace.scram.bootstrap.users=SCRAM-SHA-512=[name=ann,password={password}]\n")
}

#[test]
fn each_provider_fills_in_its_placeholders_and_no_listing_shows_a_secret() {
    let allowed = "config.providers.env.param.allowlist.pattern=P.|COUNT
config.providers.file.param.allowed.paths=DIR/in/secrets
config.providers.d.param.allowed.paths=DIR/in\nnum.partitions=1${env:COUNT}\n";
    for placeholder in ["${env:PW}", "${file:DIR/in/secrets:ann}", "${d:DIR/in:pw}"] {
        let settings = with(&format!("{allowed}{}", user_with(placeholder))).unwrap();
        assert_eq!(settings.first_users()[0].password.0, "hunter2");
        assert_eq!((settings.broker().num_partitions, &*warnings(&settings)), (17, ""));
        let (effective, described) = (settings.effective(), settings.describe_broker(1, |_| true));
        assert!(!format!("{settings:?} {effective:?} {described:?}").contains("hunter2"));
    }
}

#[test]
fn what_a_provider_gives_is_not_expanded_again_nor_taken_for_a_setting() {
    let settings = with("ssl.key.password=${env:KAFKA_STORE_PASSWORD}").unwrap();
    assert_eq!(settings.layers.get(crate::keys::SSL_KEY_PASSWORD), "${env:PW}");
}

#[test]
fn quotes_around_a_provided_password_draw_a_warning() {
    let said = warnings(&with("ssl.key.password=${env:QUOTED}").unwrap());
    assert!(said.contains("quotes, which are part of") && !said.contains("hunter2"), "{said}");
}

#[test]
fn placeholder_that_cannot_be_filled_in_stops_the_start_with_the_cause() {
    let only_in = "config.providers.file.param.allowed.paths=DIR/in\n\
                   config.providers.d.param.allowed.paths=DIR/in";
    for (placeholder, more, why) in [
        ("${env:NO_SUCH_VARIABLE}", "", "the variable NO_SUCH_VARIABLE is not set"),
        ("${env:PW}", "config.providers.env.param.allowlist.pattern=P", "does not match"),
        ("${env:PW}", "config.providers.env.param.allowlist=P", "takes only"),
        ("${env:PW}", "config.providers.env.class=com.example.Vault", "Java plug-ins"),
        ("${env:PW}", "config.providers=", "needs env in config.providers, and"),
        ("${vault:a:b}", "", "with a NAME from config.providers"),
        ("${PW}", "", "with a NAME from config.providers"),
        ("${file:DIR/in/secrets:bob}", "", "has no key bob"),
        ("${file:DIR/none:ann}", "", "No such file"),
        ("${file:ann}", "", "needs a path"),
        ("${file:DIR/out:ann}", only_in, "is not under"),
        ("${file:DIR/in/../out:ann}", only_in, "is not under"),
        ("${d:DIR/in:link}", only_in, "is not under"),
        ("${d:DIR/in:../out}", "", "is not the name of a file"),
        ("x", "config.providers.d.param.allowed.paths=in", "is not an absolute path"),
        ("x", "num.partitions=${env:PW}", "what its provider gives is not a whole number"),
    ] {
        let text =
            with(&format!("ssl.key.password={placeholder}\n{more}")).unwrap_err().to_string();
        assert_has(&text, why);
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn provider_that_is_a_plug_in_only_warns_while_nothing_needs_it() {
    let settings =
        load("config.providers=v\nconfig.providers.v.class=a.Vault\nssl.provider=${v:x}");
    assert_has(&warnings(&settings), "the provider v cannot be used");
}

#[test]
fn admin_client_cannot_have_a_variable_read_or_name_a_provider() {
    let settings = with("broker.rack=${env:PW}").unwrap();
    let set = |key: &str, value: &str| {
        settings.alter(Target::Broker, pairs(&[]), &[(key.into(), Edit::Set(value.into()))])
    };
    assert!(set("config.providers", "env").is_err());
    assert!(set("config.providers.env.param.allowlist.pattern", ".*").is_err());
    let refusal = format!("{:?}", set("log.retention.ms", "${env:PW}").unwrap_err());
    assert!(refusal.contains("only at start-up") && !refusal.contains("hunter2"), "{refusal}");

    let values = set("metric.reporters", "${env:PW}").unwrap().values;
    let changed = settings.with_dynamic(&pairs(&[]), &values);
    let described = changed.describe_broker(1, |key| key == "metric.reporters");
    assert_eq!(described[0].value.as_deref(), Some("${env:PW}"));
}

#[test]
fn client_file_has_providers_too() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
                 sasl.username=ann\nsasl.password=${env:PW}";
    fs::write(&file, format!("{PROVIDERS}{login}")).unwrap();
    let read = ClientFile::read_with(file.path(), &pairs::<Vec<_>>(&ENV)).unwrap();
    let expected = Credential::Password(Login::new(Mechanism::Plain, "ann", "hunter2"));
    assert_eq!((read.outgoing.login, read.warnings), (Some(expected), Vec::new()));
}
