//! Shows tiering's archiver the logs that this broker leads.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_engine::local::ShardLog;
use tailrace_metadata::TopicId;
use tailrace_runtime::ShardHandle;
use tailrace_tiering::{LedPartition, LedTopic, LocalLogs};
use tokio::sync::watch;

use crate::catalog::{Catalog, Place};
use crate::shard::Shard;

pub struct LedLogs {
    pub shards: ShardHandle<Shard>,
    pub catalogs: watch::Receiver<Catalog>,
}

impl LocalLogs for LedLogs {
    type Shard = Shard;

    fn shards(&self) -> &ShardHandle<Shard> {
        &self.shards
    }

    fn led(&self, has_remote_part: impl Fn(TopicId) -> bool) -> Vec<LedPartition> {
        let (catalog, mut led) = (self.catalogs.borrow().clone(), Vec::new());
        for entry in
            catalog.entries().filter(|it| it.tiering.is_some() || has_remote_part(it.meta.id))
        {
            let topic = Arc::new(LedTopic {
                name: entry.meta.name.clone(),
                retention: entry.tiering,
                awaits_upload: entry.log.awaits_upload,
            });
            for Place { key, epoch, shard } in entry.places() {
                led.push(LedPartition { key, epoch, shard, topic: topic.clone() });
            }
        }
        led
    }

    fn log(shard: &Shard, partition: &LedPartition) -> Option<Rc<ShardLog>> {
        let place = Place { key: partition.key, epoch: partition.epoch, shard: partition.shard };
        shard.replicas.led_log(place).ok()
    }
}
