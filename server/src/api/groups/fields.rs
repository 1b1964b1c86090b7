//! What the group requests share: the way between wire fields and a group's values.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_coordinator::Text;
use tailrace_coordinator::group::Identity;

use crate::api::context::Caller;

pub fn owned(text: &StrBytes) -> Text {
    text.as_str().into()
}

pub fn identity(member_id: &StrBytes, instance_id: &Option<StrBytes>) -> Identity {
    Identity { member_id: owned(member_id), instance_id: instance_id.as_ref().map(owned) }
}

/// As Java prints an address, which is what tools expect.
pub fn client_host(caller: &Caller) -> Text {
    format!("/{}", caller.host.to_canonical()).into()
}

/// A group with members needs a name. One that only stores offsets has never needed one.
pub fn named(id: &StrBytes) -> Result<&str, ResponseError> {
    if id.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(id) }
}
