use kafka_protocol::ResponseError::*;

use super::clients::*;
use crate::group::model::{Commit, Identity};
use crate::group::tests::rig::*;
use crate::txn::Producer;

fn commit(who: &Identity, epoch: i32, partition: i32) -> Commit {
    let mut commit = Commit { identity: who.clone(), generation: Some(epoch), ..offset("read", 1) };
    commit.offsets[0].partition = partition;
    commit
}

#[test]
fn older_epoch_may_commit_only_partitions_that_the_member_has_held_since() {
    let (mut rig, [mut stays, mut leaves]) = Rig::of_consumers(["a", "b"]);
    let [kept, gained] = [&stays, &leaves].map(|it| it.owned.first().unwrap().index);
    let (who, old) = (stays.next.identity.clone(), stays.next.epoch);
    assert_eq!(rig.commit(&commit(&who, old - 1, gained)), Err(StaleMemberEpoch));
    leaves.leave(&mut rig, -1).unwrap();
    let new = stays.beat(&mut rig).unwrap().epoch;
    rig.restart();
    assert_eq!(rig.commit(&commit(&who, old, kept)), Ok(()));
    assert_eq!(rig.commit(&commit(&who, old, gained)), Err(StaleMemberEpoch));
    assert_eq!(rig.commit(&commit(&who, new, gained)), Ok(()));
    assert_eq!(rig.commit(&commit(&who, new + 1, kept)), Err(StaleMemberEpoch));
    assert_eq!(rig.commit(&commit(&leaves.next.identity, old, gained)), Err(UnknownMemberId));
    assert_eq!(rig.table.allow_fetch(GROUP, "a", old), Err(StaleMemberEpoch));
    assert_eq!(rig.table.allow_fetch(GROUP, "a", new), Ok(()));
}

#[test]
fn outsider_may_commit_to_a_group_with_members_only_in_a_transaction() {
    let (mut rig, [mut member]) = Rig::of_consumers(["a"]);
    assert_eq!(rig.commit(&offset("read", 1)), Err(UnknownMemberId));
    let producer = Some(Producer { id: 1, epoch: 0 });
    assert_eq!(rig.commit(&Commit { producer, ..offset("read", 1) }), Ok(()));
    member.leave(&mut rig, -1).unwrap();
    assert_eq!(rig.commit(&offset("read", 2)), Ok(()));
}

#[test]
fn subscribed_offsets_last_until_a_retention_after_the_last_member_went() {
    let (mut rig, mut members) = (Rig::new(), [Consumer::of_pattern("a", "rea")]);
    rig.settle(&mut members);
    let [mut member] = members;
    for topic in ["read", "other"] {
        rig.commit_as(&member.next.identity, member.next.epoch, topic).unwrap();
    }
    let subscribed = rig.table.delete_offsets(GROUP, &[("read".into(), 0)], &mut rig.step);
    assert_eq!(subscribed, Ok(vec![Err(GroupSubscribedToTopic)]));
    assert_eq!(rig.table.delete(GROUP, &mut rig.step), Err(NonEmptyGroup));
    for _ in 0..=RETENTION_MS / 5000 {
        rig.wait(5000);
        member.beat(&mut rig).unwrap();
    }
    assert_eq!(rig.committed(), ["read"]);

    member.leave(&mut rig, -1).unwrap();
    rig.restart();
    rig.wait(RETENTION_MS - 1000);
    assert_eq!(rig.committed(), ["read"]);
    rig.wait(2000);
    assert_eq!((rig.listed(), rig.table.size_bytes()), (None, 0));
    rig.restart();
    assert_eq!(rig.listed(), None);
}
