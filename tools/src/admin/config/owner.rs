//! Whose settings are meant, and how to read them.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
pub use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Setting;

use crate::admin::layout::Layout;
use crate::admin::refusal::check_with;
use crate::admin::session::{Session, To, text};

/// Kafka's `ConfigSource`s. A lower one hides a higher one.
pub const TOPIC: i8 = 1;
pub const BROKER: i8 = 2;
pub const CLUSTER: i8 = 3;
pub const STATIC: i8 = 4;
pub const DEFAULT: i8 = 5;
/// But for this one, which hides all.
const GROUP: i8 = 8;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;

pub fn source_name(source: i8) -> &'static str {
    match source {
        TOPIC => "topic",
        GROUP => "group",
        BROKER => "broker",
        CLUSTER => "cluster",
        STATIC => "static",
        DEFAULT => "default",
        _ => "other",
    }
}

pub enum Owner {
    Topic(String),
    Group(String),
    Broker(i32),
    Cluster,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Owner::Topic(name) => write!(f, "topic {name}"),
            Owner::Group(id) => write!(f, "group {id}"),
            Owner::Broker(id) => write!(f, "broker {id}"),
            Owner::Cluster => f.write_str("the cluster"),
        }
    }
}

impl Owner {
    /// The source of the values that are set on it.
    pub fn source(&self) -> i8 {
        match self {
            Owner::Topic(_) => TOPIC,
            Owner::Group(_) => GROUP,
            Owner::Broker(_) => BROKER,
            Owner::Cluster => CLUSTER,
        }
    }

    /// Its type and name in requests.
    pub fn resource(&self) -> (i8, String) {
        match self {
            Owner::Topic(name) => (TOPIC_RESOURCE, name.clone()),
            Owner::Group(id) => (GROUP_RESOURCE, id.clone()),
            Owner::Broker(id) => (BROKER_RESOURCE, id.to_string()),
            Owner::Cluster => (BROKER_RESOURCE, String::new()),
        }
    }

    pub fn route(&self) -> To<'static> {
        if let Owner::Broker(id) = self { To::Broker(*id) } else { To::Any }
    }

    pub fn require(&self, session: &mut Session) -> Result<()> {
        match self {
            Owner::Topic(name) => drop(Layout::of_topic(session, name)?),
            Owner::Broker(id) => {
                let up = session.broker_ids();
                ensure!(up.contains(id), "broker {id} is not up; these are: {up:?}");
            }
            // A group can be given its settings before it has members.
            Owner::Group(_) | Owner::Cluster => {}
        }
        Ok(())
    }

    /// All of its settings, in order.
    pub fn settings(&self, session: &mut Session) -> Result<Vec<Setting>> {
        let (kind, name) = self.resource();
        let described = describe(session, self.route(), kind, &[name], &[]);
        let described = described.with_context(|| format!("cannot read the settings of {self}"))?;
        let mut settings = Vec::from_iter(described.into_values().flatten());
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(settings)
    }
}

/// Some settings of many topics, as the broker `to` sees them.
pub fn of_topics(
    session: &mut Session,
    to: To<'_>,
    topics: &[String],
    keys: &[&str],
) -> Result<BTreeMap<String, Vec<Setting>>> {
    let mut all = BTreeMap::new();
    for some in topics.chunks(1000) {
        all.extend(describe(session, to, TOPIC_RESOURCE, some, keys)?);
    }
    Ok(all)
}

fn describe(
    session: &mut Session,
    to: To<'_>,
    kind: i8,
    names: &[String],
    keys: &[&str],
) -> Result<BTreeMap<String, Vec<Setting>>> {
    let keys = (!keys.is_empty()).then(|| Vec::from_iter(keys.iter().map(|it| text(it))));
    let resources = names.iter().map(|name| {
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(keys.clone())
    });
    let request = DescribeConfigsRequest::default()
        .with_resources(resources.collect())
        .with_include_synonyms(true);
    session.ask(to, &request, |response| {
        let results = response.results.into_iter().map(|it| {
            check_with(it.error_code, &it.error_message)
                .map(|()| (it.resource_name.to_string(), it.configs))
        });
        results.collect()
    })
}
