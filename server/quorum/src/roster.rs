//! The quorum as its leader sees it.

use serde::{Deserialize, Serialize};
use tailrace_metadata::{Endpoint, NodeId, id_text};
use uuid::Uuid;

/// What DescribeQuorum reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub leader: NodeId,
    pub term: u64,
    /// The index of the last committed entry.
    pub committed: u64,
    /// Both in order of id.
    pub voters: Vec<Member>,
    pub observers: Vec<Member>,
}

impl Roster {
    /// Whether the process that runs as `node` votes. After a disk is replaced, the voter with that id is
    /// the old directory, which is silent. The new one is first an observer, and then a voter beside it.
    pub fn has_vote(&self, node: NodeId) -> bool {
        let mut voters = self.voters.iter().filter(|voter| voter.node == node);
        voters.next().is_some_and(|voter| voter.last_contact_ms.is_some())
            && voters.next().is_none()
            && self.observers.iter().all(|observer| observer.node != node)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    #[serde(with = "id_text")]
    pub directory: Uuid,
    /// The index of the last entry that it is known to hold.
    pub matched: Option<u64>,
    /// When this leader last heard from it, in milliseconds since 1970.
    pub last_contact_ms: Option<i64>,
    /// Its controller listener.
    pub endpoint: Option<Endpoint>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_with_a_new_disk_has_no_vote_until_it_has_replaced_its_old_self() {
        let member = |directory, last_contact_ms| Member {
            node: NodeId(2),
            directory: Uuid::from_u128(directory),
            matched: None,
            last_contact_ms,
            endpoint: None,
        };
        let has_vote = |voters, observers| {
            Roster { leader: NodeId(1), term: 1, committed: 1, voters, observers }
                .has_vote(NodeId(2))
        };
        let (old, new) = (member(1, Some(1)), member(2, Some(2)));
        assert!(!has_vote(vec![member(1, None)], vec![]));
        assert!(!has_vote(vec![old.clone()], vec![new.clone()]));
        assert!(!has_vote(vec![old, new.clone()], vec![]));
        assert!(has_vote(vec![new], vec![]));
    }
}
