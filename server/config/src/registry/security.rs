//! Security settings: how nodes reach each other, the authorizer's, and those that stop the start.

use super::key::{Key, settings};
use super::rules;
use crate::setting::{boolean, class, list, string};

settings! {
    "Traffic between nodes", Honoured => {
        pub INTER_BROKER_LISTENER_NAME: Key<Option<String>> =
            string("inter.broker.listener.name", "")
            .help("The advertised listener that brokers use between them. A lone broker only checks it.");
        pub SECURITY_INTER_BROKER_PROTOCOL: Key<String> =
            string("security.inter.broker.protocol", "PLAINTEXT").of(rules::PROTOCOLS).any_case()
            .help("Chooses the listener of this name instead. Set only one of the two.");
        pub SASL_MECHANISM_INTER_BROKER_PROTOCOL: Key<String> =
            string("sasl.mechanism.inter.broker.protocol", "GSSAPI").per_broker()
            .help("The mechanism for that listener, if it has SASL. It must be enabled there.");
        pub SASL_MECHANISM_CONTROLLER_PROTOCOL: Key<String> =
            string("sasl.mechanism.controller.protocol", "GSSAPI")
            .help("The mechanism for the controller's listener, if it has SASL. A lone broker does not use it.");
    }

    "Config providers", Honoured => {
        pub CONFIG_PROVIDERS: Key<String> = list("config.providers", "").cluster_wide()
            .help("The names of [the providers](../guide/secrets.md) that fill in placeholders. Each needs `config.providers.NAME.class`.");
    }

    "Authentication and authorisation", Refused("this version has no Java plug-ins") => {
        class("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder").per_broker();
        string("security.providers", "");
    }

    "Policy plug-ins",
    Refused("Java plug-ins cannot be loaded, so the policy would not be enforced") => {
        class("alter.config.policy.class.name", "");
        class("create.topic.policy.class.name", "");
    }

    "ACLs", Honoured => {
        pub AUTHORIZER_CLASS_NAME: Key<String> = string("authorizer.class.name", "")
            .help("`org.apache.kafka.metadata.authorizer.StandardAuthorizer` switches ACLs on. Any other class stops the start.");
        pub SUPER_USERS: Key<String> = string("super.users", "")
            .help("The principals that no ACL binds, separated by semicolons: `User:admin;User:CN=ops,O=Example`.");
        pub ALLOW_EVERYONE_IF_NO_ACL_FOUND: Key<bool> =
            boolean("allow.everyone.if.no.acl.found", "false")
            .help("Whether everyone may use a resource that no ACL covers.");
        pub ACLS_RUN_OPEN: Key<bool> = boolean("tailrace.acls.run.open", "false")
            .help("Lets a broker with no authorizer run although the cluster has ACLs. It enforces none of them.");
    }

    "Listeners before the authorizer",
    NoEffect("every listener starts once the ACLs are loaded") => {
        list("early.start.listeners", "");
    }
}
