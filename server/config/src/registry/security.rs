//! Security settings: the authorizer's, and those that stop the start.

use super::key::{Key, settings};
use crate::setting::{boolean, class, list, string};

settings! {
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
