//! Replicas that are damaged, or whose disk is full or hangs.

use std::time::Duration;

use kafka_protocol::ResponseError::{ElectionNotNeeded, PreferredLeaderNotAvailable};

use super::{KEY, Rig, nodes};
use crate::controller::{Call, Election, Reply, SickReport};
use crate::model::Ailment::{self, *};
use crate::model::NodeId;
use crate::placing::place;

impl Rig {
    /// Then a tenth of a second passes.
    fn report(&mut self, node: i32, ailment: Option<Ailment>) {
        let (epoch, changes) = (self.epoch(node), vec![(KEY, ailment)]);
        self.ask(Call::Sick(SickReport { node: NodeId(node), epoch, changes })).unwrap();
        self.now += Duration::from_millis(100);
        self.tick_after(0);
    }

    /// The leader and the ISR, a second later.
    fn settled(&mut self) -> (i32, Vec<NodeId>) {
        self.pass(1, &[1, 2, 3]);
        (self.meta().leader.unwrap().0, self.meta().isr.clone())
    }
}

#[test]
fn stalled_replicas_leave_the_isr_only_while_it_can_spare_them() {
    for ailment in [Full, Hung] {
        let mut rig = Rig::new(3, 1);
        rig.report(1, Some(ailment));
        assert_eq!(rig.settled(), (2, nodes(&[2, 3])));
        assert!(place(&rig.image, 6, 2).unwrap().iter().all(|it| !it.contains(&NodeId(1))));
        rig.report(2, Some(ailment));
        assert_eq!(rig.settled(), (3, nodes(&[2, 3])));
    }
}

#[test]
fn fault_that_strikes_every_disk_moves_nothing_as_it_comes_or_goes() {
    for ailment in [Full, Hung] {
        let mut rig = Rig::new(3, 1);
        [1, 2, 3].into_iter().for_each(|node| rig.report(node, Some(ailment)));
        assert_eq!(rig.settled(), (1, nodes(&[1, 2, 3])));
        assert_eq!(place(&rig.image, 1, 3).unwrap()[0].len(), 3);
        [3, 2, 1].into_iter().for_each(|node| rig.report(node, None));
        assert_eq!(rig.settled(), (1, nodes(&[1, 2, 3])));
        assert_eq!(rig.meta().leader_epoch.0, 0);
    }
}

#[test]
fn damaged_replica_stays_in_sync_and_leads_only_for_want_of_another() {
    let mut rig = Rig::new(3, 1);
    rig.report(1, Some(Damaged));
    assert_eq!((rig.meta().leader, &rig.meta().isr), (Some(NodeId(2)), &nodes(&[1, 2, 3])));
    assert_eq!(
        rig.ask(Call::Elect(Election::Preferred, vec![KEY])),
        Err(PreferredLeaderNotAvailable)
    );
    assert_eq!(rig.ask(Call::Elect(Election::Unclean, vec![KEY])), Err(ElectionNotNeeded));
    rig.leave(2);
    assert_eq!(rig.meta().leader, Some(NodeId(3)));
    rig.leave(3);
    assert_eq!(rig.meta().leader, Some(NodeId(1)));

    rig.ask(Call::Elect(Election::Unclean, vec![KEY])).unwrap();
    rig.report(1, Some(Damaged));
    assert_eq!(rig.meta().ailment(NodeId(1)), Some(GivenUp));
    rig.report(1, None);
    rig.report(1, Some(Damaged));
    assert_eq!(rig.meta().ailment(NodeId(1)), Some(Damaged));
}

#[test]
fn move_does_not_drop_the_only_sound_copy() {
    let mut rig = Rig::new(3, 1);
    [1, 2].into_iter().for_each(|node| rig.report(node, Some(Damaged)));
    rig.reassign(Some(&[1, 2])).unwrap();
    assert_eq!(rig.meta().replicas, nodes(&[1, 2, 3]));
    rig.report(2, None);
    assert_eq!(rig.meta().replicas, nodes(&[1, 2]));
}

#[test]
fn time_is_one_that_most_brokers_have_reached() {
    let mut rig = Rig::new(3, 1);
    let mut tell = |node, ms| {
        rig.controller.handle(rig.now, &rig.image, &|_| rig.policy, Call::Clock(NodeId(node), ms)).1
    };
    assert_eq!(tell(1, 9_000_000), Ok(Reply::Time(None)));
    assert_eq!(tell(2, 1000), Ok(Reply::Time(Some(1000))));
    assert_eq!(tell(3, 5), Ok(Reply::Time(Some(1000))));
}
