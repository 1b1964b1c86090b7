//! SASL settings.

use super::key::{Key, settings};
use crate::setting::{class, double, int, list, long, password, string};
use crate::users::check_first_users;

settings! {
    "SASL", Honoured => {
        pub SASL_ENABLED_MECHANISMS: Key<String> =
            list("sasl.enabled.mechanisms", "GSSAPI").per_broker()
            .help("A SASL listener's mechanisms. It must be set, to some of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` and `OAUTHBEARER`.");
        pub SASL_JAAS_CONFIG: Key<String> = password("sasl.jaas.config").per_broker()
            .help("PLAIN's users, and this node's own login. It is read only as `listener.name.NAME.MECHANISM.sasl.jaas.config`.");
        pub JAAS_FILE: Key<String> = string("tailrace.jaas.file", "").lenient()
            .help("A JAAS file, for mechanisms without `sasl.jaas.config`. `-Djava.security.auth.login.config` in `KAFKA_OPTS` sets it too.");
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
    NoEffect("this version has no Kerberos, delegation tokens or Java plug-ins") => {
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
        pub SASL_LOGIN_CLASS: Key<String> = class("sasl.login.class", "");
    }
}
