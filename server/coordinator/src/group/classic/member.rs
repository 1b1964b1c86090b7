//! One member of a group.

use bytes::Bytes;

use crate::codec::Text;
use crate::group::model::{Identity, Join, MemberSummary, Protocol};
use crate::group::step::{Step, Ticket};

/// Estimates of what the structures around the strings and bytes take.
const MEMBER_OVERHEAD_BYTES: usize = 768;
const PROTOCOL_OVERHEAD_BYTES: usize = 96;

/// A deadline that is not running.
pub const NEVER: i64 = i64::MAX;

pub struct Member {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub joining: Option<Ticket>,
    pub syncing: Option<Ticket>,
    /// It has not been part of a generation yet.
    pub is_new: bool,
    /// It has not asked for this generation's assignment yet.
    pub owes_sync: bool,
    pub expires_ms: i64,
}

impl Member {
    pub fn new(member_id: Text, join: &Join) -> Member {
        let copy = |it: &Protocol| Protocol {
            name: it.name.clone(),
            metadata: Bytes::copy_from_slice(&it.metadata),
        };
        Member {
            identity: Identity { member_id, instance_id: join.identity.instance_id.clone() },
            client_id: join.client_id.clone(),
            client_host: join.client_host.clone(),
            session_timeout_ms: join.session_timeout_ms,
            rebalance_timeout_ms: join.rebalance_timeout_ms,
            protocols: join.protocols.iter().map(copy).collect(),
            assignment: Bytes::new(),
            joining: None,
            syncing: None,
            is_new: true,
            owes_sync: false,
            expires_ms: NEVER,
        }
    }

    pub fn restore(stored: MemberSummary, protocol: Text) -> Member {
        Member {
            identity: stored.identity,
            client_id: stored.client_id,
            client_host: stored.client_host,
            session_timeout_ms: stored.session_timeout_ms,
            rebalance_timeout_ms: stored.rebalance_timeout_ms,
            protocols: vec![Protocol { name: protocol, metadata: stored.metadata }],
            assignment: stored.assignment,
            joining: None,
            syncing: None,
            is_new: false,
            owes_sync: false,
            expires_ms: NEVER,
        }
    }

    /// Takes the protocols, timeouts and address of a later join.
    pub fn update(&mut self, join: &Join) {
        let later = Member::new(Text::default(), join);
        (self.client_id, self.client_host) = (later.client_id, later.client_host);
        self.session_timeout_ms = later.session_timeout_ms;
        self.rebalance_timeout_ms = later.rebalance_timeout_ms;
        self.protocols = later.protocols;
    }

    /// Starts its session timeout again, and brings `wake_ms` forward if that ends sooner.
    pub fn renew(&mut self, wake_ms: &mut i64, step: &Step) {
        self.expires_ms = step.after(self.session_timeout_ms);
        *wake_ms = self.expires_ms.min(*wake_ms);
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| &*it.name == protocol).map(|it| &it.metadata)
    }

    /// With no protocol, it leaves out the metadata and the assignment.
    pub fn summary(&self, protocol: Option<&str>) -> MemberSummary {
        MemberSummary {
            identity: self.identity.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            session_timeout_ms: self.session_timeout_ms,
            metadata: protocol.and_then(|it| self.metadata(it)).cloned().unwrap_or_default(),
            assignment: protocol.map(|_| self.assignment.clone()).unwrap_or_default(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        size_bytes(&self.identity, &self.client_id, &self.protocols) + self.assignment.len()
    }
}

/// What a member with no assignment keeps in memory.
pub fn size_bytes(identity: &Identity, client_id: &str, protocols: &[Protocol]) -> usize {
    let protocols =
        protocols.iter().map(|it| PROTOCOL_OVERHEAD_BYTES + it.name.len() + it.metadata.len());
    let names_bytes = identity.instance_id.as_deref().map_or(0, str::len) + client_id.len();
    MEMBER_OVERHEAD_BYTES + names_bytes + protocols.sum::<usize>()
}
