//! OAUTHBEARER's settings.

use super::key::{Key, settings};
use crate::setting::{boolean, class, double, int, list, long, password, short, string};

settings! {
    "OAuth: checking tokens", Honoured => {
        pub OAUTH_JWKS_URL: Key<String> = string("sasl.oauthbearer.jwks.endpoint.url", "")
            .help("The keys that sign tokens: an `https:`, `http:` or `file:` URL. `OAUTHBEARER` needs it.");
        pub OAUTH_EXPECTED_ISSUER: Key<String> = string("sasl.oauthbearer.expected.issuer", "")
            .help("What a token's `iss` must be.");
        pub OAUTH_EXPECTED_AUDIENCE: Key<String> = list("sasl.oauthbearer.expected.audience", "")
            .help("A token's `aud` must have one of these.");
        pub OAUTH_ALLOW_UNVERIFIED_ISSUER: Key<bool> =
            boolean("sasl.oauthbearer.allow.unverified.issuer", "false")
            .help("Lets a listener start with no expected issuer, and accept any.");
        pub OAUTH_ALLOW_UNVERIFIED_AUDIENCE: Key<bool> =
            boolean("sasl.oauthbearer.allow.unverified.audience", "false")
            .help("Lets a listener start with no expected audience, and accept tokens that were meant for other services.");
        pub OAUTH_SUB_CLAIM_NAME: Key<String> =
            string("sasl.oauthbearer.sub.claim.name", "sub").never_blank()
            .help("The claim that names the user.");
        pub OAUTH_CLOCK_SKEW_SECONDS: Key<u64> =
            int("sasl.oauthbearer.clock.skew.seconds", "30").range(0, 86400)
            .help("How far a token may be past its `exp`, or before its `nbf`.");
        pub OAUTH_JWKS_REFRESH_MS: Key<u64> =
            long("sasl.oauthbearer.jwks.endpoint.refresh.ms", "3600000").min(0)
            .help("How often the keys are fetched, and so how long a withdrawn one may still be accepted. Less than 1000 counts as 1000.");
        pub OAUTH_JWKS_BACKOFF_MS: Key<u64> =
            long("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", "100").min(0)
            .help("The pause after a fetch of the keys fails. It doubles each time.");
        pub OAUTH_JWKS_BACKOFF_MAX_MS: Key<u64> =
            long("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "10000").min(0)
            .help("The longest such pause.");
        pub SASL_SERVER_CALLBACK_HANDLER_CLASS: Key<String> =
            class("sasl.server.callback.handler.class", "")
            .help("Unset, or Kafka's `OAuthBearerValidatorCallbackHandler`, which means the same.");
        pub OAUTH_VALIDATOR_CLASS: Key<String> =
            class("sasl.oauthbearer.jwt.validator.class", "org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator")
            .help("The default, or Kafka's `BrokerJwtValidator`, which means the same.");
    }

    "OAuth: logging in to other nodes", Honoured => {
        pub OAUTH_TOKEN_URL: Key<String> = string("sasl.oauthbearer.token.endpoint.url", "")
            .help("Where this node gets its tokens: an `https:` or `http:` URL, or a `file:` that holds one.");
        pub OAUTH_CLIENT_ID: Key<String> =
            string("sasl.oauthbearer.client.credentials.client.id", "")
            .help("Its client id there. Unset: the login module's `clientId`.");
        pub OAUTH_CLIENT_SECRET: Key<String> =
            password("sasl.oauthbearer.client.credentials.client.secret")
            .help("Its secret there. Unset: the login module's `clientSecret`.");
        pub OAUTH_SCOPE: Key<String> = string("sasl.oauthbearer.scope", "")
            .help("The scope that it asks for. Unset: the login module's `scope`, or none.");
        pub SASL_LOGIN_CALLBACK_HANDLER_CLASS: Key<String> =
            class("sasl.login.callback.handler.class", "")
            .help("For `OAUTHBEARER`: unset, or Kafka's `OAuthBearerLoginCallbackHandler`, which means the same.");
        pub OAUTH_RETRIEVER_CLASS: Key<String> =
            class("sasl.oauthbearer.jwt.retriever.class", "org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever")
            .help("The default, or Kafka's `ClientCredentialsJwtRetriever` or `FileJwtRetriever`. The URL decides which it is.");
    }

    "OAuth: times of a login",
    NoEffect("a token is renewed after three quarters of its life, and its provider has 10 seconds to answer") => {
        int("sasl.login.connect.timeout.ms", "");
        int("sasl.login.read.timeout.ms", "");
        short("sasl.login.refresh.buffer.seconds", "300").per_broker();
        short("sasl.login.refresh.min.period.seconds", "60").per_broker();
        double("sasl.login.refresh.window.factor", "0.8").per_broker();
        double("sasl.login.refresh.window.jitter", "0.05").per_broker();
        long("sasl.login.retry.backoff.max.ms", "10000");
        long("sasl.login.retry.backoff.ms", "100");
    }

    "OAuth: assertions", NoEffect("this version gets its tokens with a client secret, or from a file") => {
        string("sasl.oauthbearer.assertion.algorithm", "RS256").of(&["ES256", "RS256"]).any_case();
        string("sasl.oauthbearer.assertion.claim.aud", "");
        int("sasl.oauthbearer.assertion.claim.exp.seconds", "300").range(0, 86400);
        string("sasl.oauthbearer.assertion.claim.iss", "");
        boolean("sasl.oauthbearer.assertion.claim.jti.include", "false");
        int("sasl.oauthbearer.assertion.claim.nbf.seconds", "60").range(0, 3600);
        string("sasl.oauthbearer.assertion.claim.sub", "");
        string("sasl.oauthbearer.assertion.file", "");
        string("sasl.oauthbearer.assertion.private.key.file", "");
        password("sasl.oauthbearer.assertion.private.key.passphrase");
        string("sasl.oauthbearer.assertion.template.file", "");
    }

    "OAuth: scopes", NoEffect("ACLs go by the user, and not by a token's scope") => {
        string("sasl.oauthbearer.scope.claim.name", "scope");
    }
}
