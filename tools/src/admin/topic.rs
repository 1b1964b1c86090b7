//! `tailrace topic`.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::ResponseError::{
    TopicAlreadyExists, TopicAuthorizationFailed, UnknownTopicOrPartition,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
};
use serde_json::{Value, json};

use super::layout::{Layout, Partition, ids, known, nest};
use super::offsets::{self, EARLIEST, LATEST, Offsets, POSITIONS, Position};
use super::options::{Consent, setting};
use super::refusal::{check, check_with, code_of};
use super::session::{Session, To, text, topic_name};
use super::terminal::{confirm, count};
use super::{config, report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create topics
    Create(Create),
    /// List topics
    #[command(alias = "ls")]
    List {
        /// Include the broker's own topics
        #[arg(short, long)]
        internal: bool,
    },
    /// Show a topic's partitions and its own settings
    Describe { topic: String },
    /// Delete topics and their records
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give a topic more partitions. Keys then map to other partitions than before
    AddPartitions {
        topic: String,
        /// How many partitions it is to have in all
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        total: i32,
    },
    /// Delete the records before a position
    #[command(after_help = POSITIONS)]
    Trim(Trim),
}

#[derive(clap::Args)]
pub struct Create {
    #[arg(required = true)]
    topics: Vec<String>,
    /// [default: the broker's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// [default: the broker's default.replication.factor]
    #[arg(short, long, alias = "replication-factor", value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A setting, such as retention.ms=7d or retention.bytes=50MiB
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = setting)]
    config: Vec<(String, String)>,
    /// Leave a topic that exists as it is, and succeed
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
pub struct Trim {
    topic: String,
    /// The first record to keep
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    before: Position,
    /// Only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create(session, &args),
        Command::List { internal } => list(session, internal),
        Command::Describe { topic } => describe(session, topic),
        Command::Delete { topics, consent } => delete(session, &topics, consent),
        Command::AddPartitions { topic, total } => add_partitions(session, &topic, total),
        Command::Trim(args) => trim(session, args),
    }
}

fn create(session: &mut Session, args: &Create) -> Result<()> {
    let configs = args.config.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for name in &args.topics {
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(args.partitions.unwrap_or(-1))
            .with_replication_factor(args.replicas.unwrap_or(-1))
            .with_configs(configs.clone().collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(session.timeout_ms());
        let created = session.ask(To::Any, &request, |mut response| {
            let it = response.topics.pop().context("the answer is empty")?;
            if !(args.if_not_exists && it.error_code == TopicAlreadyExists.code()) {
                check_with(it.error_code, &it.error_message)?;
            }
            Ok(it)
        });
        let created = created.with_context(|| format!("cannot create topic {name}"));
        let Some(it) = session.tolerate(created) else { continue };
        let (partitions, replicas) = (known(it.num_partitions), known(it.replication_factor));
        rows.push(json!({
            "topic": name, "created": it.error_code == 0, "partitions": partitions, "replicas": replicas,
        }));
        lines.push(match partitions.zip(replicas) {
            _ if it.error_code != 0 => format!("Topic {name} exists already."),
            Some((partitions, replicas)) => format!(
                "Created topic {name} with {} and {}.",
                count(partitions, "partition"),
                count(replicas, "replica")
            ),
            None => format!("Created topic {name}."),
        });
    }
    session.report.either(&rows, &lines)
}

fn list(session: &mut Session, internal: bool) -> Result<()> {
    let mut layout = Layout::existing(session, None)?;
    layout.0.retain(|_, it| internal || !it.is_internal);
    let sizes = layout.sizes(session);
    let rows = layout.0.iter().map(|(name, topic)| {
        let all = || topic.partitions.iter();
        let size = |index| sizes.get(&Partition::new(name, index));
        json!({
            "topic": name,
            "partitions": all().len(),
            "replicas": all().map(|it| it.replica_nodes.len()).min(),
            "size_bytes": all().map(|it| size(it.partition_index)).sum::<Option<i64>>(),
        })
    });
    session.report.rows(&Vec::from_iter(rows), "There are no topics.")
}

fn describe(session: &mut Session, name: String) -> Result<()> {
    let layout = Layout::of_topic(session, &name)?;
    let mut led = layout.partitions();
    led.retain(|it| session.tolerate(layout.leader(it)).is_some());
    let [starts, ends] = [EARLIEST, LATEST].map(|it| offsets::glance(session, &led, it));
    let sizes = layout.sizes(session);
    let partitions = layout.iter().map(|(partition, it)| {
        json!({
            "partition": partition.index,
            "leader": known(it.leader_id.0),
            "epoch": known(it.leader_epoch),
            "replicas": ids(&it.replica_nodes),
            "isr": ids(&it.isr_nodes),
            "start": starts.get(&partition),
            "end": ends.get(&partition),
            "size_bytes": sizes.get(&partition),
        })
    });
    let settings = config::overrides(session, &name).context("its settings are left out");
    let settings = match settings {
        // Its readers and writers need not have that right.
        Err(error) if code_of(&error) == Some(TopicAuthorizationFailed) => {
            session.warn(&crate::explain(&error));
            None
        }
        other => session.tolerate(other),
    };
    session.report.object(&json!({
        "topic": name,
        "id": BASE64_URL_SAFE_NO_PAD.encode(layout.0[&name].topic_id),
        "partitions": Value::from_iter(partitions),
        "settings": settings,
    }))
}

fn delete(session: &mut Session, names: &[String], consent: Consent) -> Result<()> {
    let layout = Layout::of(session, names)?;
    let names = Vec::from_iter(layout.0.keys().cloned());
    let action = format!(
        "delete {} and every record in {}",
        names.join(", "),
        count(layout.iter().count(), "partition")
    );
    confirm(consent, &[], &action)?;
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for name in names {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(&name)])
            .with_timeout_ms(session.timeout_ms());
        let deleted = session.ask(To::Any, &request, |response| {
            // It existed, so an attempt whose answer was lost has deleted it.
            let is_gone = |code| code == UnknownTopicOrPartition.code();
            let mut answers = response.responses.iter().filter(|it| !is_gone(it.error_code));
            answers.try_for_each(|it| check_with(it.error_code, &it.error_message))
        });
        let deleted = deleted.with_context(|| format!("cannot delete topic {name}"));
        if session.tolerate(deleted).is_some() {
            lines.push(format!("Deleted topic {name}."));
            rows.push(json!({ "topic": name, "deleted": true }));
        }
    }
    session.report.either(&rows, &lines)
}

fn add_partitions(session: &mut Session, name: &str, total: i32) -> Result<()> {
    let present = Layout::of_topic(session, name)?.iter().count();
    ensure!(total as usize > present, "topic {name} has {} already", count(present, "partition"));
    let topic = CreatePartitionsTopic::default()
        .with_name(topic_name(name))
        .with_count(total)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(session.timeout_ms());
    session.ask(To::Any, &request, |response| {
        response.results.iter().try_for_each(|it| check_with(it.error_code, &it.error_message))
    })?;
    let line = format!("Topic {name} now has {total} partitions.");
    session.report.either(&json!({ "topic": name, "partitions": total }), &[line])
}

fn trim(session: &mut Session, args: Trim) -> Result<()> {
    let partitions = Layout::of_topic(session, &args.topic)?.select(&args.partition)?;
    let starts = offsets::list(session, &partitions, EARLIEST, false)?;
    let mut cuts = args.before.resolve(session, &partitions, false)?;
    cuts.retain(|partition, cut| *cut > starts[partition]);
    let rows = |cuts: &Offsets| {
        Vec::from_iter(cuts.iter().map(|(it, cut)| {
            json!({ "topic": it.topic, "partition": it.index, "old_start": starts.get(it), "new_start": cut })
        }))
    };
    let mut done = Offsets::new();
    if !cuts.is_empty() {
        let records: i64 = cuts.iter().map(|(partition, cut)| cut - starts[partition]).sum();
        let action = format!("delete up to {} of {}", count(records, "record"), args.topic);
        confirm(args.consent, &report::table(&rows(&cuts)), &action)?;
        let outcome = session.retry(|session| delete_records(session, &cuts, &mut done));
        session.tolerate(outcome);
    }
    session.report.rows(&rows(&done), "No record was deleted.")
}

fn delete_records(session: &mut Session, cuts: &Offsets, done: &mut Offsets) -> Result<()> {
    let (layout, mut failure) = (Layout::around(session, cuts.keys())?, Ok(()));
    let left = cuts.keys().filter(|it| !done.contains_key(it));
    for (leader, led) in layout.by_leader(left, &mut failure) {
        let partition = |it: &Partition| {
            DeleteRecordsPartition::default().with_partition_index(it.index).with_offset(cuts[it])
        };
        let topic = |name, all| DeleteRecordsTopic::default().with_name(name).with_partitions(all);
        let request = DeleteRecordsRequest::default()
            .with_topics(nest(&led, partition, topic))
            .with_timeout_ms(session.timeout_ms());
        for topic in session.call(To::Broker(leader), &request)?.topics {
            for answer in &topic.partitions {
                let partition = Partition::new(&topic.name, answer.partition_index);
                match check(answer.error_code) {
                    Ok(()) => _ = done.insert(partition, answer.low_watermark),
                    Err(error) => failure = Err(error.context(format!("cannot trim {partition}"))),
                }
            }
        }
    }
    failure
}
