//! Aborts the transactions that were open at the source when a topic was promoted. No coordinator here
//! knows of them, so each leader of such a topic looks for any that are left.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tailrace_engine::LeaderEpoch;
use tailrace_engine::batch::Marker;
use tailrace_engine::local::ProducerState;
use tailrace_metadata::PartitionKey;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::batches::is_foreign;
use crate::catalog::Place;
use crate::partition::write_marker;
use crate::replica::Replica;
use crate::shard::Shard;

const RETRY_AFTER: Duration = Duration::from_millis(200);

/// The partitions that have been looked at in their present epoch.
#[derive(Default)]
pub struct Aborts(HashMap<PartitionKey, Place>);

impl Aborts {
    pub fn keep_led(&mut self, shard: &Shard) {
        self.0.retain(|_, place| shard.replicas.leader(*place).is_ok());
    }

    /// The epochs below `floor` are those of copied records.
    pub fn start(
        &mut self,
        shard: &Rc<Shard>,
        (place, replica): (Place, Rc<Replica>),
        floor: LeaderEpoch,
    ) {
        let known = self.0.insert(place.key, place);
        if known.is_none_or(|it| it.epoch != place.epoch)
            && replica.log.oldest_transaction().is_some()
        {
            spawn_local(abort(shard.clone(), (place, replica), floor));
        }
    }
}

async fn abort(shard: Rc<Shard>, (place, replica): (Place, Rc<Replica>), floor: LeaderEpoch) {
    // A producer of this cluster has such a transaction if the link had been turned round.
    let is_copied = |it: &ProducerState| {
        let is_early = |first| replica.log.epoch_at(first).is_some_and(|epoch| epoch < floor);
        it.transaction.is_some_and(|first| is_foreign(it.id) || is_early(first))
    };
    while shard.replicas.leader(place).is_ok() {
        let Some(open) = replica.log.producers().into_iter().find(is_copied) else { return };
        let marker = Marker {
            producer_id: open.id,
            producer_epoch: open.epoch,
            coordinator_epoch: open.coordinator_epoch.unwrap_or(0),
            is_commit: false,
        };
        match write_marker(shard.clone(), vec![place], marker, false).await[..] {
            [Ok(())] => tracing::info!(
                "{}: aborted a transaction that was open at the source",
                replica.name
            ),
            _ => sleep(RETRY_AFTER).await,
        }
    }
}
