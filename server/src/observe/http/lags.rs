//! The groups' lags. The coordinators have their offsets, and each partition's leader is asked where
//! its log starts and ends.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{Lag, Lags, ShareReading};
use tailrace_coordinator::share::{Keyed, Summary};
use tailrace_metadata::PartitionKey;
use tokio::time::{Instant, timeout_at};

use crate::observe::status::Phase;
use crate::partition::log_ranges;
use crate::share::StateClient;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// How many share groups the share coordinators are asked about at once.
const GROUPS_AT_ONCE: usize = 8;

/// It takes four steps, each with a deadline of its own.
pub async fn group_lags(phase: &Phase) -> Option<Lags> {
    let coordinator = phase.groups.as_ref()?;
    if coordinator.partitions().is_empty() {
        return Some(Lags::default());
    }
    let (shards, peers) = (&phase.shards.as_ref()?.handle, phase.peers.as_ref()?);
    let (reading, ShareReading { groups, is_partial }) =
        tokio::join!(coordinator.reading(ANSWER_WITHIN), coordinator.share_reading(ANSWER_WITHIN));
    let shares = summaries(phase.share_states.as_ref()?, groups).await;
    let catalog = phase.catalog()?;
    let topic_of = |key: &PartitionKey| catalog.image.topic_by_id(key.topic);
    let by_topic = || {
        shares.iter().flat_map(|(group, all)| {
            all.chunk_by(|a, b| a.0.topic == b.0.topic).map(move |it| (group, it))
        })
    };
    let mut topics: BTreeSet<Text> = reading.topics.clone();
    topics.extend(by_topic().filter_map(|(_, it)| Some(topic_of(&it[0].0)?.name.as_str().into())));
    let ranges = log_ranges(&topics, &catalog, shards, peers).await?;
    let of_shares =
        by_topic().filter_map(|(group, it)| Lag::of_share(group, topic_of(&it[0].0)?, it, &ranges));
    let of_shares = Vec::from_iter(of_shares);
    let mut lags = coordinator.lags(reading, catalog.image.clone(), ranges, ANSWER_WITHIN).await;
    lags.add(of_shares);
    lags.is_partial |= is_partial;
    Some(lags)
}

/// In order of partition. `None` stands for one that did not come in time.
async fn summaries(
    states: &StateClient,
    groups: Vec<(Text, Vec<PartitionKey>)>,
) -> Vec<(Text, Keyed<Option<Summary>>)> {
    let (deadline, mut asks) = (Instant::now() + ANSWER_WITHIN, Vec::new());
    for (group, keys) in groups {
        asks.push(async move {
            let answers =
                timeout_at(deadline, states.summaries(&group, &keys)).await.unwrap_or_default();
            let summaries = Vec::from_iter(
                keys.iter().map(|key| (*key, answers.get(key).and_then(|it| it.ok()))),
            );
            (group, summaries)
        });
    }
    stream::iter(asks).buffer_unordered(GROUPS_AT_ONCE).collect().await
}
