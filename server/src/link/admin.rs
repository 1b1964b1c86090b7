//! Takes each request about links to its work, and does those that are one change of the metadata.

use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRequest, RequestTimedOut};
use tailrace_metadata::{
    FeatureLevel, Hidden, LINKED_PRODUCER_IDS, Link, LinkChange, LinkEdit, LinkSource, LinkState,
    Refusal, check_topic_name,
};
use tailrace_protocol::client::has_login;
use tailrace_report::link::{Ancestor, NewLink, Request, Status};
use tokio::time::timeout;

use super::envelope::json;
use super::source::{Asked, Source};
use super::status::summary;
use super::{Links, plan};

const MAX_NAME_BYTES: usize = 100;
const MAX_ADDRESSES: usize = 100;
const MAX_PATTERN_BYTES: usize = 32 << 10;
const MAX_ACCESS_BYTES: usize = 512 << 10;

/// How long a source has to tell all that a plan needs.
const SOURCE_WITHIN: Duration = Duration::from_secs(20);

/// How long a change has to take effect on a broker.
pub const APPLY_WITHIN: Duration = Duration::from_secs(10);

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(InvalidRequest, message)
}

pub async fn in_time<T>(work: impl Future<Output = Asked<T>>) -> Asked<T> {
    let late = |_| Err(format!("the source has not answered within {SOURCE_WITHIN:?}"));
    timeout(SOURCE_WITHIN, work).await.unwrap_or_else(late)
}

impl Links {
    /// The caller has checked the rights. `shows` says which topics the sender may describe.
    pub async fn serve(
        &self,
        request: Request,
        shows: impl Fn(&str) -> bool,
    ) -> Result<Vec<u8>, Refusal> {
        match request {
            Request::Progress { link } => return Ok(json(&self.progress(link))),
            Request::Await { version } => {
                return self.await_version(version).await.map(|it| json(&it));
            }
            _ => self.cluster.catch_up().await?,
        }
        let image = self.image();
        let (name, edits) = match request {
            Request::Create(wanted) => return Ok(json(&self.create(wanted).await?)),
            Request::List => {
                return Ok(json(&Vec::from_iter(image.links().map(|it| summary(&image, it)))));
            }
            Request::Status { name } => {
                return Ok(json(&self.status(image.link_named(&name)?).await));
            }
            Request::Promote { name, topics, quiet_ms, is_forced } => {
                let topics = topics.as_deref().map(plan::pattern).transpose().map_err(invalid)?;
                return Ok(json(
                    &self
                        .promote(
                            image.link_named(&name)?,
                            topics,
                            (Duration::from_millis(quiet_ms), is_forced),
                        )
                        .await?,
                ));
            }
            Request::Ancestors => {
                let ancestors = image.topics().filter(|it| shows(&it.name)).filter_map(|topic| {
                    let source = topic.link.as_ref().filter(|it| it.is_promoted)?.source;
                    Some(Ancestor { topic: topic.id.to_string(), source: source.to_string() })
                });
                return Ok(json(&Vec::from_iter(ancestors)));
            }
            Request::CopyOffsets { link } => {
                self.await_version(image.version()).await?;
                return Ok(json(&self.copy_offsets(link).await.map_err(invalid)?));
            }
            Request::Progress { .. } | Request::Await { .. } => {
                unreachable!("it is answered above")
            }
            Request::Change { name, addresses, access, rate } => {
                let link = image.link_named(&name)?;
                let mut edits =
                    Vec::from_iter(rate.map(check_rate).transpose()?.map(LinkEdit::SetRate));
                // Or whoever may alter this cluster could have the password sent to a host of theirs.
                if addresses.is_some() && access.is_none() && has_login(&link.source.access.0) {
                    return Err(invalid(
                        "The link's password goes to no new address. Give --from-config again.",
                    ));
                }
                if addresses.is_some() || access.is_some() {
                    let source = LinkSource {
                        addresses: addresses.unwrap_or_else(|| link.source.addresses.clone()),
                        access: access
                            .map_or_else(|| link.source.access.clone(), |it| Hidden(it.0.into())),
                    };
                    let way = open(&name, &source).await?;
                    in_time(way.layout(Some(&link.cluster), false)).await.map_err(invalid)?;
                    edits.push(LinkEdit::SetSource(source));
                }
                (name, edits)
            }
            Request::Pause { name } => (name, vec![LinkEdit::SetPaused(true)]),
            Request::Resume { name, skips_deleted } => {
                let skip = skips_deleted.then_some(LinkEdit::SkipDeleted);
                (name, skip.into_iter().chain([LinkEdit::SetPaused(false)]).collect())
            }
            Request::Delete { name, with_topics } => {
                if with_topics {
                    self.delete_topics(image.link_named(&name)?).await?;
                }
                (name, vec![LinkEdit::Delete])
            }
        };
        let link = image.link_named(&name)?;
        for edit in edits {
            let done = match &edit {
                LinkEdit::SetSource(_) => "has a new way to its source".to_owned(),
                LinkEdit::SetRate(rate) => format!("copies {rate} bytes of history a second"),
                LinkEdit::SetPaused(true) => "is paused".to_owned(),
                LinkEdit::SkipDeleted => {
                    "goes on without the records that the source has deleted".to_owned()
                }
                LinkEdit::Delete => "is deleted".to_owned(),
                _ => "runs".to_owned(),
            };
            self.edit(link, edit).await?;
            tracing::info!("link {name} {done}");
        }
        self.await_everyone().await;
        Ok(json(&()))
    }

    async fn create(&self, wanted: NewLink) -> Result<Status, Refusal> {
        let NewLink { name, source, topics, rate, copies_acls, turns_round, is_dry_run } = wanted;
        if name.len() > MAX_NAME_BYTES || check_topic_name(&name).is_err() {
            return Err(invalid(format!(
                "A link's name has 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' and '-'."
            )));
        } else if topics.len() > MAX_PATTERN_BYTES {
            return Err(invalid(format!("The expression has over {MAX_PATTERN_BYTES} bytes.")));
        } else if self.image().link_named(&name).is_ok() {
            return Err(invalid(format!("Link {name} exists.")));
        }
        self.cluster.allows(FeatureLevel::LINKS, "A link")?;
        let mut link = Link {
            name,
            id: 0,
            cluster: String::new(),
            source: LinkSource {
                addresses: source.addresses,
                access: Hidden(source.access.into()),
            },
            topics,
            rate: check_rate(rate)?,
            copies_acls,
            turns_round,
            state: LinkState::Running,
            acls: Default::default(),
            quotas: Default::default(),
        };
        let source = open(&link.name, &link.source).await?;
        let plan = in_time(self.plan(&link, &source)).await.map_err(invalid)?;
        link.cluster.clone_from(&plan.layout.cluster);
        if link.cluster == self.image().cluster_id() {
            return Err(invalid("The source has this cluster's own id."));
        } else if let Some(why) = &plan.obstacle {
            return Err(invalid(format!("{why}. Give --no-acls to copy the topics without them.")));
        }
        let mut status = self.describe(&link, Ok((plan, &source)), Vec::new()).await;
        if is_dry_run {
            status.summary.state = "planned".into();
            return Ok(status);
        }
        let (name, first_producer_id) = (link.name.clone(), fastrand::i64(LINKED_PRODUCER_IDS));
        let change = LinkChange::Create { link: Box::new(link), first_producer_id };
        self.cluster.change_links(vec![change]).await.into_iter().collect::<Result<(), _>>()?;
        tracing::info!("link {name} follows cluster {}", status.summary.source_cluster);
        Ok(status)
    }

    /// It is paused first, or it would make them again.
    async fn delete_topics(&self, link: &Link) -> Result<(), Refusal> {
        if link.state == LinkState::Running {
            self.edit(link, LinkEdit::SetPaused(true)).await?;
        }
        let ids = self.image().following(link.id).map(|it| it.id).collect();
        for topic in self.cluster.delete_topics(ids).await {
            tracing::info!("deleted topic {}, with link {}", topic?.name, link.name);
        }
        Ok(())
    }

    async fn await_version(&self, version: u64) -> Result<(), Refusal> {
        let mut catalogs = self.catalogs.clone();
        match timeout(APPLY_WITHIN, catalogs.wait_for(|it| it.image.version() >= version)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Refusal::new(RequestTimedOut, "The newest metadata is not yet in effect.")),
        }
    }

    /// Gives every broker a while to act on all that is committed.
    pub(super) async fn await_everyone(&self) {
        let version = self.image().version();
        let request = Request::Await { version };
        let _ =
            tokio::join!(self.await_version(version), self.ask_peers::<()>(&request, APPLY_WITHIN));
    }
}

fn check_rate(rate: u64) -> Result<u64, Refusal> {
    Some(rate)
        .filter(|&it| it > 0)
        .ok_or_else(|| invalid("The rate must be above 0. Pause the link to stop it."))
}

async fn open(name: &str, source: &LinkSource) -> Result<Source, Refusal> {
    let is_address = |(host, _): &(String, u16)| (1..=255).contains(&host.len());
    if !(1..=MAX_ADDRESSES).contains(&source.addresses.len())
        || !source.addresses.iter().all(is_address)
    {
        return Err(invalid(format!("A link has 1 to {MAX_ADDRESSES} addresses, each HOST:PORT.")));
    } else if source.access.0.len() > MAX_ACCESS_BYTES {
        return Err(invalid(format!(
            "A link's keys and certificates have at most {MAX_ACCESS_BYTES} bytes."
        )));
    }
    Source::new(name, source).await.map_err(invalid)
}
