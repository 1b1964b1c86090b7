//! Where the keys come from, their rotation, and a provider that is down.

use std::slice::from_ref;

use tailrace_kit::tls::Pki;
use tailrace_server::Broker;

use super::provider::jwks;
use super::*;

#[test]
fn new_key_works_at_the_first_try_and_a_withdrawn_one_no_more() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let provider = Provider::start(from_ref(&old), None);
    let broker = start(&provider.jwks_url, &[]);
    assert!(admits(&broker, &old) && admits(&broker, &old));
    provider.state().keys = vec![new.clone()];
    assert!(admits(&broker, &new) && !admits(&broker, &old));
}

#[test]
fn withdrawn_key_goes_at_the_next_refresh() {
    let key = Key::new("a");
    let provider = Provider::start(from_ref(&key), None);
    let broker = start(&provider.jwks_url, &[("sasl.oauthbearer.jwks.endpoint.refresh.ms", "1")]);
    assert!(admits(&broker, &key));
    provider.state().keys.clear();
    eventually("the key is refused", || (!admits(&broker, &key)).then_some(()));
}

#[test]
fn unknown_keys_have_the_provider_asked_once_a_second_at_most() {
    let provider = Provider::start(&[Key::new("a")], None);
    let started = std::time::Instant::now();
    let broker = &start(&provider.jwks_url, &[]);
    std::thread::scope(|scope| {
        for id in 0..20 {
            scope.spawn(move || assert!(!admits(broker, &Key::new(&id.to_string()))));
        }
    });
    let asked = provider.state().key_requests as u64;
    assert!(asked <= 1 + started.elapsed().as_secs(), "{asked}");
}

#[test]
fn provider_that_hangs_holds_up_neither_the_start_nor_a_known_key() {
    let key = Key::new("a");
    let provider = Provider::start(from_ref(&key), None);
    provider.state().hangs = true;
    let broker = start(&provider.jwks_url, &[]);
    eventually("the provider is asked", || provider.state().held.pop());
    provider.state().hangs = false;
    provider.state().held.clear();
    eventually("the keys arrive", || admits(&broker, &key).then_some(()));

    provider.state().hangs = true;
    std::thread::scope(|scope| {
        let stranger = scope.spawn(|| admits(&broker, &Key::new("unknown")));
        let _request = eventually("the provider is asked", || provider.state().held.pop());
        let mut client = broker.client();
        log_in(&mut client, &key.token("ann")).unwrap();
        let topic = client.create_topic(1, &[]);
        assert_eq!(client.produce(&topic, 0, batch(&["a"])), Ok(0));
        assert!(!stranger.join().unwrap());
    });
    assert!(admits(&broker, &key));
}

#[test]
fn keys_come_over_https_only_from_a_provider_that_the_login_module_trusts() {
    let (key, pki) = (Key::new("a"), Pki::new());
    let provider = Provider::start(from_ref(&key), Some(pki.issue("provider")));
    let admits_trusting = |store: &str| {
        let module =
            format!("OAuthBearerLoginModule required ssl.truststore.location=\"{store}\";");
        let more = [("listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config", &*module)];
        admits(&start(&provider.jwks_url, &more), &key)
    };
    let stranger = Pki::new();
    assert!(!admits_trusting(&stranger.truststore));
    assert!(admits_trusting(&pki.truststore));
}

#[test]
fn file_of_keys_is_followed_and_must_be_usable_at_the_start() {
    let (files, old, new) = (Pki::new(), Key::new("old"), Key::new("new"));
    let write = |text: String| format!("file://{}", files.write("keys.json", text));
    let broker = start(&write(format!("\u{feff}{}\r\n", jwks(from_ref(&old)))), &[]);
    assert!(admits(&broker, &old));
    write(jwks(from_ref(&new)));
    assert!(admits(&broker, &new) && !admits(&broker, &old));

    let unusable =
        [("hunter2".to_owned(), "is not JSON"), (jwks(&[Key::shared_secret()]), "no public key")];
    for (text, why) in unusable {
        let url = write(text);
        let builder = Broker::builder().data_dir(files.directory().join("data"));
        let builder =
            settings(&url, &[]).iter().fold(builder, |it, &(key, value)| it.set(key, value));
        let error = builder.start().unwrap_err().to_string();
        assert!(
            error.contains(&url) && error.contains(why) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
