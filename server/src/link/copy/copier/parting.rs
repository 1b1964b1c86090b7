//! Finds where a log that is turned round parts from its source's.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::Course;
use tailrace_metadata::replica::{EpochEnd, Position, cut_at};

use super::{Copier, Setback};
use crate::link::copy::aside;
use crate::link::source::refusal;

fn incomparable() -> Setback {
    let why = "the source has no record that shows where the two sides part";
    Setback::Lasting(Course::Stopped(why.into()))
}

impl Copier {
    /// One step towards the last offset at which the two sides agree. The records after it are kept aside.
    pub(super) async fn part(&self, asked: Position, data: &PartitionData) -> Result<(), Setback> {
        let (log, parting) = (&self.replica.log, &data.diverging_epoch);
        let (cut, bounds) = (asked.end, log.bounds());
        match ResponseError::try_from_code(data.error_code) {
            None if parting.end_offset >= 0 => {
                let theirs =
                    EpochEnd { epoch: LeaderEpoch(parting.epoch), end: Offset(parting.end_offset) };
                let agreed_to = match bounds.earliest < bounds.end {
                    true => self.replica.look(|_, log| cut_at(theirs, log)),
                    false => theirs.end,
                };
                self.agreed_to.set(Some(agreed_to.min(asked.end)));
                return Ok(());
            }
            None if asked.last_epoch.is_none() && self.agreed_to.get().is_none() && cut.0 > 0 => {
                return Err(incomparable());
            }
            None => {}
            Some(ResponseError::OffsetOutOfRange) if data.log_start_offset > asked.end.0 => {}
            Some(ResponseError::OffsetOutOfRange) if data.log_start_offset >= 0 => {
                return Err(incomparable());
            }
            Some(code) => return Err(Setback::Passing(refusal(code, "read it"))),
        }
        if log.tiered().is_some_and(|it| it.end > cut) {
            let why = format!(
                "records from offset {cut} on are in the remote store, and not at the source"
            );
            return Err(Setback::Lasting(Course::Stopped(why)));
        }
        // Below its start, the source cannot show which records it had.
        let is_unsure = data.log_start_offset > bounds.start.0 && data.log_start_offset >= cut.0;
        let from = if is_unsure { bounds.start } else { cut.max(bounds.start) };
        if from < bounds.end {
            let path =
                aside::keep(&self.shard, &self.replica, from..bounds.end, self.place.epoch).await?;
            tracing::warn!(
                "link {}: the source lacks offsets {from} to {} of {}, which are kept in {}",
                self.link.name,
                bounds.end.0 - 1,
                self.replica.name,
                path.display(),
            );
        }
        let last_epoch = log.epoch_at(bounds.end).filter(|_| cut < bounds.end);
        self.set_course(last_epoch.map(|it| Course::Parted { offset: cut.0, last_epoch: it.0 }))
            .await?;
        // That has ended this epoch.
        Err(Setback::Passing("it is being turned round".into()))
    }
}
