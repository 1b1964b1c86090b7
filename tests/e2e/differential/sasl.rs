//! SASL requests on a plaintext listener, and the SCRAM admin APIs.

use kafka_protocol::messages::DescribeUserScramCredentialsRequest;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;

use super::side::{Side, text};
use crate::sasl::{change, handshake, message, upsertion};

pub fn credentials(side: &mut Side) {
    side.sweep("handshake", 0, &handshake("PLAIN"));
    side.sweep("authenticate", 0, &message("\0a\0b"));

    let user = side.name("user").to_string();
    let good = upsertion(&user, "password");
    let good = || good.clone();
    let describe = |times| {
        let users = vec![UserName::default().with_name(text(&user)); times];
        DescribeUserScramCredentialsRequest::default().with_users(Some(users))
    };
    for (label, request) in [
        ("no name", change(&[], vec![good().with_name(text(""))])),
        ("few iterations", change(&[], vec![good().with_iterations(4095)])),
        ("many iterations", change(&[], vec![good().with_iterations(16385)])),
        ("unknown mechanism", change(&[], vec![good().with_mechanism(3)])),
        ("set twice", change(&[], vec![good(), good()])),
        ("delete absent", change(&[(&user, 1)], vec![])),
        ("set", change(&[], vec![good()])),
        ("delete other", change(&[(&user, 2)], vec![])),
        ("delete and set", change(&[(&user, 1)], vec![good()])),
    ] {
        side.ask(label, &request);
    }
    side.settle();
    side.ask("describe", &describe(1));
    side.ask("describe twice", &describe(2));
    side.ask("delete", &change(&[(&user, 1)], vec![]));
    side.settle();
    side.ask("describe absent", &describe(1));
}
