//! Settings that choose how nodes reach each other.

use super::key::{Key, settings};
use super::rules;
use crate::setting::string;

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
}
