//! Security settings: the authorizer's, and those that stop the start.

use super::group::Group;
use crate::setting::{Status, boolean, class, list, string};

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
    Group {
        title: "Authentication and authorisation",
        status: Status::Refused("this version has no Java plug-ins"),
        settings: &[
            class("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder").per_broker(),
            string("security.providers", ""),
        ],
    },
    Group {
        title: "Policy plug-ins",
        status: Status::Refused("Java plug-ins cannot be loaded, so the policy would not be enforced"),
        settings: &[
            class("alter.config.policy.class.name", ""),
            class("create.topic.policy.class.name", ""),
        ],
    },
    Group {
        title: "ACLs",
        status: Status::Honoured,
        settings: &[
            string("authorizer.class.name", "")
                .help("`org.apache.kafka.metadata.authorizer.StandardAuthorizer` switches ACLs on. Any other class stops the start."),
            string("super.users", "")
                .help("The principals that no ACL binds, separated by semicolons: `User:admin;User:CN=ops,O=Example`."),
            boolean("allow.everyone.if.no.acl.found", "false")
                .help("Whether everyone may use a resource that no ACL covers."),
            boolean("tailrace.acls.run.open", "false")
                .help("Lets a broker with no authorizer run although the cluster has ACLs. It enforces none of them."),
        ],
    },
    Group {
        title: "Listeners before the authorizer",
        status: Status::NoEffect("every listener starts once the ACLs are loaded"),
        settings: &[
            list("early.start.listeners", ""),
        ],
    },
];
