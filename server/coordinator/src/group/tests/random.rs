//! Requests in any order, on top of records that make no sense. The table's assertions are the judge.

use std::collections::HashSet;

use fastrand::Rng;

use super::rig::*;
use crate::group::model::{Commit, Identity, Join, MemberSummary};
use crate::group::record::{Record, StoredGroup};

fn name(rng: &mut Rng) -> Option<crate::Text> {
    rng.choice([None, Some(""), Some("a"), Some("b")]).unwrap().map(Into::into)
}

/// Its leader may be no member, and its members may share ids.
fn nonsense(rng: &mut Rng) -> Record {
    let member = |_| MemberSummary {
        identity: Identity { member_id: name(rng).unwrap_or_default(), instance_id: name(rng) },
        client_id: "client".into(),
        client_host: "host".into(),
        rebalance_timeout_ms: rng.i32(-1..5000),
        session_timeout_ms: rng.i32(-1..20_000),
        metadata: "metadata".into(),
        assignment: "assignment".into(),
    };
    let stored = StoredGroup {
        members: (0..3).map(member).collect(),
        protocol_type: Some("consumer".into()),
        generation: rng.choice([-5, 0, i32::MAX]).unwrap(),
        protocol: name(rng),
        leader: name(rng),
        state_changed_at_ms: None,
    };
    Record::Group { group: GROUP.into(), value: Some(stored) }
}

#[test]
fn no_requests_break_an_invariant_whatever_was_stored() {
    for seed in 0..500 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.step.config.max_size = rng.usize(2..6);
        for _ in 0..200 {
            let members = rig.table.describe(GROUP).map(|it| it.members).unwrap_or_default();
            let who = rng.choice(members).map(|it| it.identity).unwrap_or_default();
            let last = rig.step.joins.iter().rev().find_map(|(_, it)| it.as_ref().ok());
            let generation = last.map_or(0, |it| it.generation);
            let protocols = Vec::from_iter(name(&mut rng).map(|it| protocol(&it, b"")));
            let protocols = [protocols, vec![protocol("a", &[rng.u8(..2)])]].concat();
            let stranger = Identity { member_id: "".into(), instance_id: name(&mut rng) };
            match rng.u8(..20) {
                0..3 => {
                    let can_retry_with_id = rng.u8(..4) == 0;
                    rig.join(&Join { protocols, can_retry_with_id, ..again(&stranger) });
                }
                3..8 => _ = rig.join(&Join { protocols, ..again(&who) }),
                8..12 => _ = rig.sync(&who, generation, std::slice::from_ref(&who)),
                12 => _ = rig.leave(if rng.bool() { &who } else { &stranger }),
                13 => _ = rig.commit_as(&who, generation, "read"),
                14 => _ = rig.commit(&Commit { retention_ms: Some(2000), ..offset("other", 1) }),
                15 => _ = rig.table.delete(GROUP, &mut rig.step),
                16 if rng.u8(..4) == 0 => {
                    rig.step.records.extend(rng.bool().then(|| nonsense(&mut rng)));
                    rig.restart();
                }
                _ => rig.wait(rng.i64(0..8000)),
            }
        }
        let joins = rig.step.joins.iter().map(|it| it.0);
        let answered = Vec::from_iter(joins.chain(rig.step.syncs.iter().map(|it| it.0)));
        assert_eq!(HashSet::<_>::from_iter(&answered).len(), answered.len(), "seed {seed}");
    }
}
