//! Security settings: those that stop the start, and those that matter only along with them.

use super::group::Group;
use crate::config::setting::{Status, boolean, class, list, string};

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
    Group {
        title: "Authentication and authorisation",
        status: Status::Refused("this version has no ACLs, Java plug-ins or traffic between brokers"),
        settings: &[
            string("authorizer.class.name", ""),
            class("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder").per_broker(),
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
        status: Status::NoEffect("this version has no authorizer"),
        settings: &[
            boolean("allow.everyone.if.no.acl.found", "false"),
            list("early.start.listeners", ""),
            string("super.users", ""),
        ],
    },
];
