use super::*;

const PACKAGE: &str = "org.apache.kafka.common.security.oauthbearer";
const LISTENER: &str = "listeners=IN://:9092
listener.security.protocol.map=IN:SASL_PLAINTEXT
sasl.enabled.mechanisms=OAUTHBEARER
sasl.oauthbearer.jwks.endpoint.url=https://id.example/keys
sasl.oauthbearer.expected.issuer=https://id.example
sasl.oauthbearer.expected.audience=kafka
";

#[test]
fn keys_of_the_mechanism_come_before_the_listeners_and_the_brokers() {
    let settings = load(format!(
        "{LISTENER}listener.name.in.sasl.oauthbearer.expected.audience=a, b
listener.name.in.sasl.oauthbearer.sub.claim.name=email
listener.name.in.oauthbearer.sasl.oauthbearer.sub.claim.name=azp
listener.name.in.oauthbearer.sasl.server.callback.handler.class=\
{PACKAGE}.OAuthBearerValidatorCallbackHandler"
    ));
    let tokens = settings.broker().listeners[0].sasl.clone().unwrap().tokens.unwrap();
    assert_eq!((tokens.audiences, &*tokens.subject_claim), (vec!["a".into(), "b".into()], "azp"));
    assert_eq!(warnings(&settings), "");
}

#[test]
fn listener_that_would_check_less_than_was_meant_stops_the_start() {
    let handler = "listener.name.in.oauthbearer.sasl.server.callback.handler.class";
    for (line, why) in [
        ("sasl.oauthbearer.jwks.endpoint.url=", "unsigned tokens are never accepted"),
        ("sasl.oauthbearer.jwks.endpoint.url=/keys.json", "or file:///PATH"),
        ("sasl.oauthbearer.jwks.endpoint.url=https://a:hunter2@b/", "no user or password"),
        ("sasl.oauthbearer.expected.issuer=", "or sasl.oauthbearer.allow.unverified.issuer=true"),
        ("sasl.oauthbearer.expected.audience=,", "needs sasl.oauthbearer.expected.audience"),
        ("sasl.oauthbearer.jwt.validator.class=a.B", "Java plug-ins"),
        (&format!("{handler}=io.strimzi.Validator"), "Java plug-ins"),
    ] {
        let text = errors(format!("{LISTENER}{line}"));
        assert_has(&text, why);
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn weaker_checks_that_were_asked_for_draw_a_warning() {
    let file = LISTENER.replace("https://id.example/keys", "http://id.example/keys");
    let settings = load(file.replace("expected.audience=kafka", "allow.unverified.audience=true"));
    assert_has(&warnings(&settings), "is not https");
    assert_has(&warnings(&settings), "without checking sasl.oauthbearer.expected.audience");
}

#[test]
fn login_to_other_nodes_needs_a_token_endpoint_and_a_secret() {
    let url = "sasl.oauthbearer.token.endpoint.url=https://id.example/token";
    for (lines, why) in [
        ("", "needs sasl.oauthbearer.token.endpoint.url"),
        (url, "or clientId and clientSecret"),
        (&format!("{url}\nsasl.login.callback.handler.class=a.B"), "Java plug-ins"),
        (
            &format!("sasl.oauthbearer.jwt.retriever.class={PACKAGE}.JwtBearerJwtRetriever"),
            "plug-ins",
        ),
    ] {
        let settings = load(format!("{LISTENER}{lines}"));
        assert_has(&settings.outgoing("in", "OAUTHBEARER").err().unwrap(), why);
    }
}
