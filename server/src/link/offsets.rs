//! Copies the offsets of the source's groups. Each broker does those that it coordinates.

use std::collections::BTreeSet;

use tailrace_coordinator::Text;
use tailrace_coordinator::group::OffsetToCommit;
use tailrace_metadata::{Course, Image, PartitionKey};
use tailrace_report::link::GroupsCopied;

use super::Links;
use super::source::{Asked, Layout, ListedGroup};
use crate::partition::{LogRanges, log_ranges};

/// How many offsets one write to a coordinator has.
const OFFSETS_AT_ONCE: usize = 200;

/// How many groups have their offsets in memory at once.
const GROUPS_AT_ONCE: usize = 200;

impl Links {
    /// One round.
    pub(super) async fn copy_offsets(&self, link: u64) -> Asked<GroupsCopied> {
        let session = self.session(link).ok_or("the link is not running")?;
        let _turn = session.offsets_turn.lock().await;
        let image = self.catalog().image;
        let cluster = &image.link(link).ok_or("the link has been deleted")?.cluster;
        let layout = session.source.layout(Some(cluster), false).await?;
        let mut groups = session.source.groups(&layout).await?;
        if !groups.is_empty() {
            self.groups
                .ensure_topic()
                .await
                .map_err(|it| format!("offsets cannot be stored: {it}"))?;
        }
        let mut copied =
            GroupsCopied { partitions: self.groups.partitions(), ..Default::default() };
        groups.retain(|it| {
            self.groups.partition_of(&it.id).is_ok_and(|at| copied.partitions.contains(&at))
        });
        copied.shared.extend(groups.extract_if(.., |it| it.is_share_group).map(|it| it.id));
        for groups in groups.chunks(GROUPS_AT_ONCE) {
            let mut found = Vec::new();
            for group in groups {
                match session.source.offsets_of(group).await {
                    Ok(mut offsets) => {
                        offsets.retain(|it| is_linked(&image, &layout, link, &it.topic));
                        found.extend((!offsets.is_empty()).then_some((group, offsets)));
                    }
                    Err(why) => _ = copied.failure.get_or_insert(why),
                }
            }
            // After the offsets, so that a partition which keeps up has their records.
            let topics =
                BTreeSet::from_iter(found.iter().flat_map(|it| &it.1).map(|it| it.topic.clone()));
            let ranges = log_ranges(&topics, &self.catalog(), &self.shards, &self.peers).await;
            let ranges = ranges.unwrap_or_default();
            for (group, offsets) in found {
                if let Err(why) =
                    self.store((&image, link), group, offsets, &ranges, &mut copied).await
                {
                    copied.failure.get_or_insert(format!("group {:?}: {why}", group.id));
                }
            }
        }
        Ok(copied)
    }

    /// An offset beyond the records here is stored as their end, so that a reader misses none.
    async fn store(
        &self,
        (image, link): (&Image, u64),
        group: &ListedGroup,
        mut offsets: Vec<OffsetToCommit>,
        ranges: &LogRanges,
        copied: &mut GroupsCopied,
    ) -> Asked<()> {
        copied.count += 1;
        if group.has_members {
            let topics: BTreeSet<&Text> = offsets.iter().map(|it| &it.topic).collect();
            copied
                .reading
                .push((group.id.clone(), topics.iter().map(ToString::to_string).collect()));
        }
        let mut outcome = Ok(());
        offsets.retain_mut(|it| {
            let topic = image.topic(&it.topic).expect("it is linked");
            let range = ranges.get(&PartitionKey { topic: topic.id, index: it.partition });
            match range.filter(|_| topic.course(it.partition) != Some(&Course::Parting)) {
                Some(range) => it.offset = it.offset.min(range.end.0),
                None => outcome = Err(format!("{}-{} is not ready here", it.topic, it.partition)),
            }
            range.is_some() && topic.course(it.partition) != Some(&Course::Parting)
        });
        let mut is_whole = true;
        for part in offsets.chunks(OFFSETS_AT_ONCE) {
            let part = (link, part.to_vec());
            let stored =
                self.groups.call(&group.id, |table, id, step| table.copy_offsets(id, part, step));
            is_whole &=
                stored.await.map_err(|code| format!("its offsets cannot be stored: {code}"))?;
        }
        copied.kept.extend((!is_whole).then(|| group.id.clone()));
        outcome
    }
}

/// Not if the source has made the topic anew, since its offsets are then about other records.
fn is_linked(image: &Image, layout: &Layout, link: u64, name: &str) -> bool {
    let following = image.topic(name).and_then(|it| it.following()).filter(|it| it.link == link);
    following.zip(layout.topics.get(name)).is_some_and(|(here, there)| here.source == there.id)
}
