use super::*;

const SSL: &str = "listeners=SSL://:9093\nssl.keystore.location=/k\n";

#[test]
fn tls_settings_that_cannot_work_stop_the_start() {
    for (more, why) in [
        ("ssl.client.auth=required", "needs ssl.truststore.location"),
        ("ssl.keystore.key=x", "has both"),
        ("ssl.keystore.location=\nssl.keystore.key=x", "needs both"),
        ("ssl.keystore.type=PKCS11", "one of JKS, PKCS12, PEM"),
        ("ssl.enabled.protocols=TLSv1.1", "must name one of TLSv1.3, TLSv1.2"),
        ("ssl.cipher.suites=TLS_RSA_WITH_NULL_MD5", "TLS_AES_128_GCM_SHA256"),
        ("ssl.engine.factory.class=com.example.Engine", "cannot be honoured"),
        ("max.connections.per.ip.overrides=host", "HOST:COUNT"),
    ] {
        assert_has(&errors(format!("{SSL}{more}")), why);
    }
}

#[test]
fn sasl_listener_heeds_only_its_own_client_auth() {
    // It has no stores, so each that it needs is an error.
    let refusal = |key| {
        let file = format!("listeners=SASL_SSL://:9093\n{key}=required");
        load_with(file, Inputs::default()).unwrap_err()
    };
    let shared = refusal("ssl.client.auth");
    assert!(!shared.to_string().contains("ssl.truststore"), "{shared}");
    assert_has(&format!("{:?}", shared.warnings()), "set listener.name.sasl_ssl.ssl.client.auth");
    assert_has(&refusal("listener.name.sasl_ssl.ssl.client.auth").to_string(), "ssl.truststore");
}

#[test]
fn old_versions_are_left_out_with_a_warning() {
    let settings = load(format!("{SSL}ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1"));
    assert_has(&warnings(&settings), "only these are offered: TLSv1.2\n");
}

#[test]
fn tls_config_shows_no_secret() {
    let keys = ["keystore.key", "keystore.certificate.chain", "keystore.password", "key.password"];
    let keys = keys.iter().chain(&["truststore.certificates", "truststore.password"]);
    let secrets: String =
        keys.map(|key| format!("listener.name.ssl.ssl.{key}=hunter2\n")).collect();
    let settings = load(format!("listeners=SSL://:9093\nssl.client.auth=required\n{secrets}"));
    let described = settings.describe_broker(1, |_| true);
    let all = format!("{settings:?} {:?} {described:?}", settings.effective());
    assert_has(&all, "is_required: true");
    assert!(!all.contains("hunter2"), "{all}");
}

#[test]
fn client_auth_without_a_tls_listener_is_a_warning() {
    assert_has(&warnings(&load("ssl.client.auth=required")), "no listener for clients uses TLS");
}

#[test]
fn file_with_a_secret_is_warned_of_if_its_group_or_others_may_read_it() {
    let dir = tempfile::tempdir().unwrap();
    let (file, key) = (dir.path().join("settings"), dir.path().join("key"));
    let warned = |more: &str, file_mode, key_mode| {
        let text =
            format!("listeners=SSL://:9093\nssl.keystore.location={}\n{more}", key.display());
        for (path, mode) in [(&file, file_mode), (&key, key_mode)] {
            std::fs::write(path, &text).unwrap();
            std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
        let inputs = Inputs { file: Some(file.clone()), ..Inputs::default() };
        warnings(&Settings::load(&inputs).unwrap())
    };
    let secret = "listener.name.ssl.ssl.key.password=hunter2";
    assert_eq!(warned(secret, 0o600, 0o600), "");
    assert_eq!(warned("ssl.truststore.certificates=public\nssl.key.password=", 0o644, 0o600), "");
    for mode in [0o640, 0o604] {
        assert_has(&warned(secret, mode, 0o600), &format!("chmod go-r {}\n", file.display()));
        assert_has(&warned(secret, 0o600, mode), &format!("chmod go-r {}\n", key.display()));
    }

    let users = "config.providers=env
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
tailrace.scram.bootstrap.users=SCRAM-SHA-512=[name=ann,password=\"${env:PATH}\"]";
    assert!(!warned(users, 0o644, 0o600).contains("holds a secret"));
    let mixed = format!("{users},SCRAM-SHA-512=[name=bob,password=hunter2]");
    for more in [&*mixed, "ssl.key.password=hun${ter2"] {
        assert_has(&warned(more, 0o644, 0o600), "holds a secret");
    }
}
