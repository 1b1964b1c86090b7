//! Collects the largest lags from every ledger, a little at a time.

use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tokio::time::{Instant, timeout_at};

use super::coordinator::Coordinator;
use super::ledger::Lag;
use crate::partition::LogEnds;

/// How many pairs of group and topic are reported.
const MAX_LAGS: usize = 1000;

#[derive(Debug, Default)]
pub struct Lags {
    pub largest: Vec<Lag>,
    /// How many smaller ones were left out.
    pub omitted: usize,
    /// Whether a ledger did not answer, so that its groups are missing.
    pub is_partial: bool,
}

impl Lags {
    fn add(&mut self, more: Vec<Lag>) {
        self.largest.extend(more);
        if self.largest.len() > MAX_LAGS {
            // Names break ties, so that the same series are chosen from one scrape to the next.
            self.largest.select_nth_unstable_by(MAX_LAGS, |a, b| {
                (b.records, &a.group, &a.topic).cmp(&(a.records, &b.group, &b.topic))
            });
            self.omitted += self.largest.drain(MAX_LAGS..).len();
        }
    }
}

impl Coordinator {
    /// The lags of the groups whose ledgers answer by `deadline`.
    pub async fn lags(&self, ends: LogEnds, deadline: Instant) -> Lags {
        let (ends, mut all) = (Arc::new(ends), Lags::default());
        let ask = |partition| timeout_at(deadline, self.lags_in(partition, ends.clone()));
        for answer in join_all(self.partitions().into_iter().map(ask)).await {
            match answer {
                Ok(Ok(lags)) => {
                    all.omitted += lags.omitted;
                    all.add(lags.largest);
                }
                _ => all.is_partial = true,
            }
        }
        all
    }

    async fn lags_in(&self, partition: i32, ends: Arc<LogEnds>) -> Result<Lags, ResponseError> {
        let mut ids = self.inspect(partition, |ledger| ledger.ids()).await?;
        let mut lags = Lags::default();
        while !ids.is_empty() {
            let ends = ends.clone();
            let (more, rest) =
                self.inspect(partition, move |ledger| (ledger.lags(&mut ids, &ends), ids)).await?;
            lags.add(more);
            ids = rest;
        }
        Ok(lags)
    }
}
