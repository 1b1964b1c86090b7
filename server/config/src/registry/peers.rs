//! Settings that choose how nodes reach each other.

use super::group::Group;
use super::rules;
use crate::setting::{Status, string};

#[rustfmt::skip]
pub(super) const GROUPS: &[Group] = &[
    Group {
        title: "Traffic between nodes",
        status: Status::Honoured,
        settings: &[
            string("inter.broker.listener.name", "")
                .help("The advertised listener that brokers use between them. A lone broker only checks it."),
            string("security.inter.broker.protocol", "PLAINTEXT").of(rules::PROTOCOLS).any_case()
                .help("Chooses the listener of this name instead. Set only one of the two."),
            string("sasl.mechanism.inter.broker.protocol", "GSSAPI").per_broker()
                .help("The mechanism for that listener, if it has SASL. It must be enabled there."),
            string("sasl.mechanism.controller.protocol", "GSSAPI")
                .help("The mechanism for the controller's listener, if it has SASL. A lone broker does not use it."),
        ],
    },
];
