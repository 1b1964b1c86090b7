//! Copies the offsets of the source's groups. Each broker does those that it coordinates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{GroupIdNotFound, NonEmptyGroup};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{Committed, OffsetToCommit};
use tailrace_metadata::{Course, Image, PartitionKey, Topic};
use tailrace_report::link::GroupsCopied;

use super::Links;
use super::source::{Asked, Layout, ListedGroup};
use crate::partition::{LogRanges, log_ranges};
use crate::share;

/// How many offsets one write to a coordinator has.
const OFFSETS_AT_ONCE: usize = 200;

/// How many groups have their offsets in memory at once.
const GROUPS_AT_ONCE: usize = 200;

/// How long the coordinators have to go through their offsets.
const SEARCH_WITHIN: Duration = Duration::from_secs(10);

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
        if let Err(why) = self.rewind((&image, link)).await {
            copied.failure.get_or_insert(why);
        }
        Ok(copied)
    }

    /// Takes back the offsets that point into records which were kept aside. Such a group, which the
    /// source does not know, would skip the records that are there now.
    async fn rewind(&self, (image, link): (&Arc<Image>, u64)) -> Asked<()> {
        if !image
            .following(link)
            .any(|topic| topic.keyed().any(|it| cut(topic, it.0.index).is_some()))
        {
            return Ok(());
        }
        let image = image.clone();
        let look = move |group: &Text, name: &Text, offsets: &BTreeMap<i32, Committed>| {
            let topic = image.topic(name)?;
            let since_ms = topic.following().filter(|it| it.link == link)?.since_ms;
            let beyond = offsets.iter().filter_map(|(&partition, old)| {
                let offset = cut(topic, partition)
                    .filter(|&it| it < old.offset && old.committed_at_ms < since_ms)?;
                let (topic, metadata) = (name.clone(), old.metadata.clone());
                Some(OffsetToCommit { topic, partition, offset, leader_epoch: None, metadata })
            });
            Some((group.clone(), Vec::from_iter(beyond))).filter(|it| !it.1.is_empty())
        };
        let found = self.groups.find(SEARCH_WITHIN, Arc::new(look)).await;
        for (group, offsets) in found.ok_or("a coordinator here does not answer")? {
            self.commit(&group, (link, &offsets)).await?;
        }
        Ok(())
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
        // The source's offsets may then be those of other records.
        offsets.retain(|it| {
            let topic = image.topic(&it.topic).expect("it is linked");
            !matches!(topic.course(it.partition), Some(Course::Stopped(_)))
        });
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
        let is_whole = match group.is_share_group {
            true => self.move_starts(image, &group.id, &offsets).await?,
            false => self.commit(&group.id, (link, &offsets)).await?,
        };
        copied.kept.extend((!is_whole).then(|| group.id.clone()));
        outcome
    }

    /// Returns false if the group keeps offsets of its own.
    async fn commit(&self, group: &str, (link, offsets): (u64, &[OffsetToCommit])) -> Asked<bool> {
        let mut is_whole = true;
        for part in offsets.chunks(OFFSETS_AT_ONCE) {
            let part = (link, part.to_vec());
            let stored =
                self.groups.call(group, |table, id, step| table.copy_offsets(id, part, step));
            is_whole &=
                stored.await.map_err(|code| format!("its offsets cannot be stored: {code}"))?;
        }
        Ok(is_whole)
    }

    /// The same for a share group. Its start goes back only out of records that were kept aside.
    async fn move_starts(
        &self,
        image: &Image,
        group: &str,
        offsets: &[OffsetToCommit],
    ) -> Asked<bool> {
        let topic = |it: &OffsetToCommit| image.topic(&it.topic).expect("it is linked");
        let key = |it: &OffsetToCommit| PartitionKey { topic: topic(it).id, index: it.partition };
        let (group, failed) =
            (Text::from(group), |code| format!("its offsets cannot be stored: {code}"));
        self.share_states.coordinator.ensure_topic().await.map_err(failed)?;
        let here =
            self.share_states.summaries(&group, &Vec::from_iter(offsets.iter().map(key))).await;
        let mut starts = BTreeMap::new();
        for it in offsets {
            let old = here[&key(it)].map_err(failed)?.start_offset;
            let is_stale = cut(topic(it), it.partition).is_some_and(|cut| old > cut.max(it.offset));
            starts.extend((old < it.offset || is_stale).then(|| (key(it), it.offset)));
        }
        if starts.is_empty() {
            return Ok(true);
        }
        match share::reset((&self.groups, &self.share_states), &group, starts).await {
            Ok(failures) => {
                failures.into_values().next().map_or(Ok(true), |code| Err(failed(code)))
            }
            // It has members here, or the id is that of another kind of group.
            Err(refusal) if [NonEmptyGroup, GroupIdNotFound].contains(&refusal.code) => Ok(false),
            Err(refusal) => Err(failed(refusal.code)),
        }
    }
}

/// Where a partition parted from its source, if it has.
fn cut(topic: &Topic, index: i32) -> Option<i64> {
    match topic.course(index)? {
        Course::Parted { offset, .. } => Some(*offset),
        _ => None,
    }
}

/// Not if the source has made the topic anew, since its offsets are then about other records.
fn is_linked(image: &Image, layout: &Layout, link: u64, name: &str) -> bool {
    let following = image.topic(name).and_then(|it| it.following()).filter(|it| it.link == link);
    following.zip(layout.topics.get(name)).is_some_and(|(here, there)| here.source == there.id)
}
