//! SASL settings.

use super::key::{Key, settings};
use crate::setting::{boolean, class, double, int, list, long, password, short, string};
use crate::users::check_first_users;

settings! {
    "SASL", Honoured => {
        pub SASL_ENABLED_MECHANISMS: Key<String> =
            list("sasl.enabled.mechanisms", "GSSAPI").per_broker()
            .help("A SASL listener's mechanisms. It must be set, to some of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`.");
        pub SASL_JAAS_CONFIG: Key<String> = password("sasl.jaas.config").per_broker()
            .help("PLAIN's users. It is read only as `listener.name.NAME.plain.sasl.jaas.config`.");
        pub SCRAM_BOOTSTRAP_USERS: Key<String> =
            password("tailrace.scram.bootstrap.users").rule(check_first_users)
            .help("The users to create if the cluster has never had one, such as `SCRAM-SHA-512=[name=admin,password=PASSWORD]`.");
        pub CONNECTIONS_MAX_REAUTH_MS: Key<Option<u64>> = long("connections.max.reauth.ms", "0")
            .help("How long a SASL session lasts before the client must authenticate again. 0 is for ever.");
        pub CONNECTION_FAILED_AUTHENTICATION_DELAY_MS: Key<u64> =
            int("connection.failed.authentication.delay.ms", "100").min(0)
            .help("How long a client waits to hear that its SASL authentication failed.");
        pub SASL_SERVER_MAX_RECEIVE_SIZE: Key<usize> =
            int("sasl.server.max.receive.size", "524288").min(1)
            .help("The largest request before authentication. More than 16384 counts as 16384.");
    }

    "Other SASL mechanisms and plug-ins",
    NoEffect("this version has only PLAIN and SCRAM, for clients") => {
        long("delegation.token.expiry.check.interval.ms", "3600000").min(1);
        long("delegation.token.expiry.time.ms", "86400000").min(1);
        long("delegation.token.max.lifetime.ms", "604800000").min(1);
        password("delegation.token.secret.key");
        class("sasl.client.callback.handler.class", "");
        string("sasl.kerberos.kinit.cmd", "/usr/bin/kinit").per_broker();
        long("sasl.kerberos.min.time.before.relogin", "60000").per_broker();
        list("sasl.kerberos.principal.to.local.rules", "DEFAULT").per_broker();
        string("sasl.kerberos.service.name", "").per_broker();
        double("sasl.kerberos.ticket.renew.jitter", "0.05").per_broker();
        double("sasl.kerberos.ticket.renew.window.factor", "0.8").per_broker();
        class("sasl.login.callback.handler.class", "");
        pub SASL_LOGIN_CLASS: Key<String> = class("sasl.login.class", "");
        int("sasl.login.connect.timeout.ms", "");
        int("sasl.login.read.timeout.ms", "");
        short("sasl.login.refresh.buffer.seconds", "300").per_broker();
        short("sasl.login.refresh.min.period.seconds", "60").per_broker();
        double("sasl.login.refresh.window.factor", "0.8").per_broker();
        double("sasl.login.refresh.window.jitter", "0.05").per_broker();
        long("sasl.login.retry.backoff.max.ms", "10000");
        long("sasl.login.retry.backoff.ms", "100");
        boolean("sasl.oauthbearer.allow.unverified.audience", "false");
        boolean("sasl.oauthbearer.allow.unverified.issuer", "false");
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
        string("sasl.oauthbearer.client.credentials.client.id", "");
        password("sasl.oauthbearer.client.credentials.client.secret");
        int("sasl.oauthbearer.clock.skew.seconds", "30");
        list("sasl.oauthbearer.expected.audience", "");
        string("sasl.oauthbearer.expected.issuer", "");
        long("sasl.oauthbearer.jwks.endpoint.refresh.ms", "3600000");
        long("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "10000");
        long("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", "100");
        string("sasl.oauthbearer.jwks.endpoint.url", "");
        class("sasl.oauthbearer.jwt.retriever.class", "org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever");
        class("sasl.oauthbearer.jwt.validator.class", "org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator");
        string("sasl.oauthbearer.scope", "");
        string("sasl.oauthbearer.scope.claim.name", "scope");
        string("sasl.oauthbearer.sub.claim.name", "sub");
        string("sasl.oauthbearer.token.endpoint.url", "");
        pub SASL_SERVER_CALLBACK_HANDLER_CLASS: Key<String> =
            class("sasl.server.callback.handler.class", "");
    }
}
