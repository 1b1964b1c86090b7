//! Makes linked topics writable: once they have all that their source has, or by force.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use regex_lite::Regex;
use tailrace_coordinator::group::OFFSETS_TOPIC;
use tailrace_metadata::{Course, Link, LinkEdit, LinkState, Refusal, Topic};
use tailrace_report::link::{GroupsCopied, Promotion, Request};
use tokio::time::{sleep, timeout};

use super::admin::{in_time, invalid};
use super::plan::pattern;
use super::source::{Asked, LATEST, Layout, Partition, Source, SourceTopic};
use super::status::{bounded, groups_left_out, some_of, stops};
use super::{Links, PEER_PATIENCE};
use crate::partition::log_ranges;

/// The longest that a source can be asked to stay quiet in one attempt.
const MAX_QUIET: Duration = Duration::from_secs(120);

/// How long a forced promotion waits for a last copy of the offsets.
const LAST_TRY_WITHIN: Duration = Duration::from_secs(3);

/// Of how many partitions that are being written the producer is looked up.
const WRITERS_NAMED: usize = 10;

/// Why the topics cannot be promoted yet.
type Obstacles = Vec<String>;

type Ends = BTreeMap<Partition, i64>;

/// One attempt to promote a link's topics, or those that match.
struct Attempt<'a> {
    links: &'a Links,
    link: &'a Link,
    only: Option<Regex>,
    /// The source has stopped taking writes once it has taken none for this long.
    quiet_for: Duration,
    /// The source's topics when the attempt began.
    known: BTreeSet<String>,
    warnings: Vec<String>,
}

impl Links {
    pub(super) async fn promote(
        &self,
        link: &Link,
        only: Option<Regex>,
        (quiet_for, is_forced): (Duration, bool),
    ) -> Result<Promotion, Refusal> {
        let name = &link.name;
        let mut attempt = Attempt {
            links: self,
            link,
            only,
            quiet_for,
            known: BTreeSet::new(),
            warnings: Vec::new(),
        };
        match link.state {
            LinkState::Promoted => return Err(invalid(format!("Link {name} has been promoted."))),
            _ if quiet_for > MAX_QUIET => {
                return Err(invalid(format!("--quiet-for is at most {MAX_QUIET:?}.")));
            }
            LinkState::Paused if !is_forced => {
                return Err(invalid(format!("Link {name} is paused. Resume it first.")));
            }
            _ if attempt.only.is_some() && attempt.topics().is_empty() => {
                return Err(invalid(format!("No topic that follows through link {name} matches.")));
            }
            _ => {}
        }
        let (topics, verified) = match is_forced {
            true => (attempt.weigh_losses().await, None),
            false => match attempt.verify().await {
                Ok((topics, source, ends)) => (topics, Some((source, ends))),
                Err(obstacles) => {
                    return Ok(Promotion { obstacles: bounded(obstacles), ..Default::default() });
                }
            },
        };
        let edit = LinkEdit::Promote {
            topics: topics.iter().map(|it| it.id).collect(),
            ends: attempt.only.is_none(),
        };
        self.edit(link, edit).await?;
        let promoted = Vec::from_iter(topics.iter().map(|it| it.name.clone()));
        let how = if is_forced { ", by force" } else { "" };
        tracing::info!("link {name} has promoted {}{how}", some_of(&promoted));
        self.await_everyone().await;
        if let Some((source, ends)) = verified
            && let Err(late) = attempt.is_still(&source, &ends).await
        {
            attempt.warnings.extend(
                late.iter().map(|it| format!("since the promotion, {it}; that is not here")),
            );
        }
        Ok(Promotion { promoted, obstacles: Vec::new(), warnings: bounded(attempt.warnings) })
    }
}

impl Attempt<'_> {
    fn is_chosen(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|it| it.is_match(name))
    }

    fn topics(&self) -> Vec<Arc<Topic>> {
        self.links
            .image()
            .following(self.link.id)
            .filter(|it| self.is_chosen(&it.name))
            .cloned()
            .collect()
    }

    /// Returns the topics once the source is quiet, and they have all its records and offsets.
    async fn verify(&mut self) -> Result<(Vec<Arc<Topic>>, Arc<Source>, Ends), Obstacles> {
        let one = |why| vec![why];
        let source = self.links.source(self.link).await.map_err(one)?;
        let mut plan =
            in_time(self.links.follow_metadata(self.link, &source)).await.map_err(one)?;
        self.warnings.extend(plan.left_out.iter().map(|it| format!("not copied: {it}")));
        self.known.extend(plan.layout.topics.keys().cloned());
        let topics = self.topics();
        let mut obstacles = Vec::from_iter(topics.iter().flat_map(|it| stops(it)));
        for topic in &topics {
            let is_there =
                |source| plan.layout.topics.get(&topic.name).is_some_and(|it| it.id == source);
            if !topic.following().is_some_and(|it| is_there(it.source)) {
                plan.layout.topics.remove(&topic.name);
                obstacles.push(format!(
                    "{} is no longer at the source; delete it here, or promote it with --force",
                    topic.name
                ));
            }
        }
        none_of(obstacles)?;

        let ends = self.ends(&source, &plan.layout, &topics).await?;
        sleep(self.quiet_for).await;
        let quiet = self.is_still(&source, &ends).await;
        // Before the offsets, which a transaction may be about to commit.
        let settled = self.weigh_transactions(&source, &plan.layout, &ends).await;
        let (caught_up, copied) =
            (self.has_caught_up(&topics, &ends).await, self.copy_offsets().await);
        none_of(
            [quiet, settled, caught_up, copied]
                .into_iter()
                .filter_map(Result::err)
                .flatten()
                .collect(),
        )?;
        self.is_still(&source, &ends).await?;
        Ok((topics, source, ends))
    }

    /// Names the partitions with an open transaction. One that is being committed must not be aborted,
    /// since other partitions may show it already.
    async fn weigh_transactions(
        &mut self,
        source: &Source,
        layout: &Layout,
        ends: &Ends,
    ) -> Result<(), Obstacles> {
        let names = Vec::from_iter(BTreeSet::from_iter(ends.keys().map(|it| it.0.as_str())));
        let stable = source.stable_offsets(layout, &names).await;
        let open = ends.iter().filter(|(key, end)| stable.get(key) != Some(end));
        let open = Vec::from_iter(open.map(|((name, index), _)| format!("{name}-{index}")));
        let committing = in_time(source.committing(layout)).await.map_err(|why| vec![why])?;
        none_of(
            committing
                .iter()
                .map(|id| format!("transaction {id:?} is being committed at the source"))
                .collect(),
        )?;
        self.warnings.extend(
            (!open.is_empty())
                .then(|| format!("transactions that were open in {} are aborted", some_of(&open))),
        );
        Ok(())
    }

    /// The source's high watermark in every partition of these.
    async fn ends(
        &self,
        source: &Source,
        layout: &Layout,
        topics: &[Arc<Topic>],
    ) -> Result<Ends, Obstacles> {
        let names = Vec::from_iter(topics.iter().map(|it| it.name.as_str()));
        let (ends, mut obstacles) = (source.offsets(layout, &names, LATEST).await, Vec::new());
        for topic in topics {
            let count = layout.topics.get(&topic.name).map_or(0, |it| it.partitions.len());
            let silent =
                (0..count as i32).filter(|&it| !ends.contains_key(&(topic.name.clone(), it)));
            obstacles.extend(silent.map(|index| {
                format!("{}-{index} has no leader at the source that answers", topic.name)
            }));
        }
        none_of(obstacles).map(|()| ends)
    }

    /// Whether the source's partitions still end at `before`, and it has no others.
    async fn is_still(&self, source: &Source, before: &Ends) -> Result<(), Obstacles> {
        let layout = in_time(source.layout(Some(&self.link.cluster), false))
            .await
            .map_err(|why| vec![why])?;
        let image = self.links.image();
        let names = BTreeSet::from_iter(before.keys().map(|it| &it.0));
        let topics = Vec::from_iter(names.into_iter().filter_map(|it| image.topic(it).cloned()));
        let pattern = pattern(&self.link.topics).map_err(|why| vec![why])?;
        let is_new = |(name, it): &(&String, &SourceTopic)| {
            !self.known.contains(*name)
                && !it.is_internal
                && pattern.is_match(name)
                && self.is_chosen(name)
        };
        let new = layout.topics.iter().filter(is_new);
        let mut obstacles =
            Vec::from_iter(new.map(|it| format!("{} has been made at the source", it.0)));
        for (partition, end) in self.ends(source, &layout, &topics).await? {
            let (name, index) = &partition;
            let Some(&was) = before.get(&partition) else {
                obstacles.push(format!("{name} has got partition {index} at the source"));
                continue;
            };
            if end != was {
                let is_named = obstacles.len() < WRITERS_NAMED;
                let producer =
                    if is_named { source.last_producer(&layout, &partition).await } else { None };
                let by = producer
                    .map(|id| format!(", and its latest producer has id {id}"))
                    .unwrap_or_default();
                obstacles.push(format!("{name}-{index} is written at the source: its end has gone from {was} to {end}{by}"));
            }
        }
        none_of(obstacles)
    }

    async fn has_caught_up(&self, topics: &[Arc<Topic>], ends: &Ends) -> Result<(), Obstacles> {
        let Links { shards, peers, .. } = self.links;
        let names = topics.iter().map(|it| it.name.as_str().into()).collect();
        let ranges =
            log_ranges(&names, &self.links.catalog(), shards, peers).await.unwrap_or_default();
        let (image, mut obstacles) = (self.links.image(), Vec::new());
        for ((name, index), &end) in ends {
            let topic = image.topic(name).filter(|it| it.course(*index) != Some(&Course::Parting));
            let key =
                topic.map(|it| tailrace_metadata::PartitionKey { topic: it.id, index: *index });
            obstacles.extend(match key.and_then(|it| ranges.get(&it)).map(|it| it.end.0) {
                None => Some(format!("{name}-{index} is not ready here")),
                Some(own) if own < end => {
                    Some(format!("{name}-{index} lags by {} offsets", end - own))
                }
                Some(own) if own > end => {
                    Some(format!("{name}-{index} ends at {own} here, and at {end} at the source"))
                }
                Some(_) => None,
            });
        }
        none_of(obstacles)
    }

    /// Has every coordinator copy its groups now. One that still reads the source would commit more there.
    async fn copy_offsets(&mut self) -> Result<(), Obstacles> {
        let (links, link) = (self.links, self.link.id);
        let request = Request::CopyOffsets { link };
        let (own, mut all) =
            tokio::join!(links.copy_offsets(link), links.ask_peers(&request, PEER_PATIENCE));
        all.push(own);
        let mut obstacles = Vec::from_iter(
            all.iter().filter_map(|it: &Asked<GroupsCopied>| it.as_ref().err().cloned()),
        );
        let all = Vec::from_iter(all.into_iter().flatten());
        obstacles.extend(all.iter().filter_map(|it| it.failure.clone()));
        let done = BTreeSet::from_iter(all.iter().flat_map(|it| &it.partitions));
        if done.len() < links.image().topic(OFFSETS_TOPIC).map_or(0, |it| it.partitions.len()) {
            obstacles.push("some groups have no coordinator here".to_owned());
        }
        for (group, topics) in all.iter().flat_map(|it| &it.reading) {
            let chosen = Vec::from_iter(topics.iter().filter(|it| self.is_chosen(it)).cloned());
            obstacles.extend(
                (!chosen.is_empty())
                    .then(|| format!("group {group} reads {} at the source", some_of(&chosen))),
            );
        }
        self.warnings.extend(groups_left_out(&all).map(|it| format!("not copied: {it}")));
        none_of(obstacles)
    }

    /// Says what a promotion now may lose, and returns the topics.
    async fn weigh_losses(&mut self) -> Vec<Arc<Topic>> {
        let is_copied = matches!(timeout(LAST_TRY_WITHIN, self.copy_offsets()).await, Ok(Ok(())));
        let brokers = self.links.gather(self.link).await;
        let topics = self.topics();
        for topic in &topics {
            let all = brokers.iter().flatten().flat_map(|it| &it.partitions);
            let known = Vec::from_iter(all.filter(|it| it.topic == topic.name));
            let lags =
                Vec::from_iter(known.iter().filter_map(|it| Some((it.source?.1 - it.end).max(0))));
            let name = &topic.name;
            self.warnings.push(match known.iter().map(|it| it.behind_ms).max() {
                Some(behind_ms) if lags.len() == topic.partitions.len() => format!(
                    "{name} lacks {} offsets that the source was seen to have, and may lack any that it took in the last {} s",
                    lags.iter().sum::<i64>(),
                    behind_ms.div_ceil(1000),
                ),
                _ => format!("{name} may lack records, since where the source ended is not known"),
            });
            self.warnings.extend(stops(topic));
        }
        if !is_copied {
            self.warnings.push(
                "groups go on from the offsets that were last copied, and may read records again"
                    .into(),
            );
        }
        self.warnings.push("transactions that were open are aborted, and one that had arrived in part stays so: its offsets may be here without its records".into());
        topics
    }
}

fn none_of(obstacles: Obstacles) -> Result<(), Obstacles> {
    if obstacles.is_empty() { Ok(()) } else { Err(obstacles) }
}
