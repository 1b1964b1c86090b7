//! Which of a feed's members a fetcher looks at before a fetch, so that its cost follows those that
//! have news.

use std::collections::BTreeSet;
use std::time::Duration;

use tailrace_metadata::PartitionKey;
use tokio::time::Instant;

use super::feed::Feed;
use super::session::Session;
use crate::replication::sweep::Sweep;

/// How soon a replica that is busy is looked at again.
pub const BUSY_RECHECK: Duration = Duration::from_millis(10);

/// It lasts as long as one session.
pub struct Choice {
    /// Members that stay out of the session for now, and when the first of them may come back.
    paused: BTreeSet<PartitionKey>,
    paused_until: Option<Instant>,
    /// The disks whose members stay out until they are no longer backed up.
    backed_up: Vec<usize>,
    sweep: Sweep,
}

impl Choice {
    pub fn new(feed: &Feed) -> Choice {
        feed.due.borrow_mut().extend(feed.members.borrow().keys());
        let sweep = Sweep::gradual(Instant::now().into_std());
        Choice { paused: BTreeSet::new(), paused_until: None, backed_up: Vec::new(), sweep }
    }

    /// Brings the session up to date with the members that may have changed. Returns when a member that
    /// it leaves out should be looked at again.
    pub fn update(
        &mut self,
        (feed, session): (&Feed, &mut Session),
        backed_up: Vec<usize>,
        now: Instant,
    ) -> Option<Instant> {
        let (members, mut due) = (feed.members.borrow(), feed.due.take());
        let swept = self.sweep.advance(now.into_std(), members.len());
        due.extend(swept.filter_map(|at| Some(*members.get_index(at)?.0)));
        if self.paused_until.take_if(|until| *until <= now).is_some() {
            due.append(&mut self.paused);
        }
        let has_changed = |dir: &&usize| backed_up.contains(dir) != self.backed_up.contains(dir);
        for dir in backed_up.iter().chain(&self.backed_up).filter(has_changed) {
            due.extend(members.iter().filter(|(_, it)| it.replica.dir == *dir).map(|it| *it.0));
        }
        self.backed_up = backed_up;
        for key in due {
            let Some(member) = members.get(&key) else {
                session.want(key, None);
                continue;
            };
            let replica = &member.replica;
            replica.log.context().counters().replica_looks.add(1);
            let (is_changing, is_trimming, position) =
                replica.look(|it, log| (it.is_changing(), it.is_trimming(), it.position(log)));
            if self.backed_up.contains(&replica.dir) {
                session.want(key, None);
                continue;
            }
            let is_busy = is_changing || member.is_cutting.get();
            let pause = member.retry.until(now).or(is_busy.then_some(now + BUSY_RECHECK));
            if let Some(until) = pause {
                self.paused.insert(key);
                self.paused_until = Some(self.paused_until.map_or(until, |it| it.min(until)));
            }
            // The leader waits to hear of its new start.
            if is_trimming {
                feed.make_due(key);
            }
            session.want(key, position.filter(|_| pause.is_none() && replica.log.check().is_ok()));
        }
        let recheck = (!self.backed_up.is_empty()).then_some(now + BUSY_RECHECK);
        self.paused_until.into_iter().chain(recheck).min()
    }
}
