//! `tailrace config get`, `set` and `unset`.

mod loss;
mod owner;
mod stand_ins;
mod view;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use owner::Owner;
pub use owner::of_topics;
use serde_json::json;
pub use view::{get, overrides};

use super::Single;
use super::layout::GLANCE;
use super::options::{Consent, setting};
use super::refusal::check_with;
use super::session::{Session, text};
use super::terminal::confirm;

/// A key and its new value, or `None` to unset it.
type Edit = (String, Option<String>);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the values in force, where each comes from, and the values that it hides
    Get(Single<Get>),
    /// Set values on a topic, a group, a broker or the whole cluster, with no restart
    Set(Single<Set>),
    /// Remove values that were set, so that the ones they hid apply
    Unset(Single<Unset>),
}

#[derive(clap::Args)]
#[group(id = "owner", multiple = false)]
struct Target {
    /// One topic's settings
    #[arg(short, long)]
    topic: Option<String>,
    /// One group's settings
    #[arg(short, long)]
    group: Option<String>,
    /// One broker's settings
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
    /// The defaults for every broker
    #[arg(long)]
    cluster: bool,
}

impl Target {
    fn owner(self) -> Option<Owner> {
        let cluster = self.cluster.then_some(Owner::Cluster);
        self.topic
            .map(Owner::Topic)
            .or(self.group.map(Owner::Group))
            .or(self.broker.map(Owner::Broker))
            .or(cluster)
    }
}

#[derive(clap::Args)]
pub struct Get {
    /// Keys, or parts of keys [default: those that are set somewhere]
    keys: Vec<String>,
    #[command(flatten)]
    target: Target,
    /// Include the keys that have their default
    #[arg(short, long, conflicts_with = "keys")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Set {
    /// Such as retention.ms=7d or segment.bytes=50MiB
    #[arg(required = true, value_name = "KEY=VALUE", value_parser = setting, requires = "owner")]
    values: Vec<(String, String)>,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
pub struct Unset {
    #[arg(required = true, requires = "owner")]
    keys: Vec<String>,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
struct Change {
    #[command(flatten)]
    target: Target,
    /// Have the broker check the change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

pub fn set(session: &mut Session, args: Set) -> Result<()> {
    change(session, args.change, args.values.into_iter().map(|(key, it)| (key, Some(it))).collect())
}

pub fn unset(session: &mut Session, args: Unset) -> Result<()> {
    change(session, args.change, args.keys.into_iter().map(|key| (key, None)).collect())
}

fn change(session: &mut Session, args: Change, edits: Vec<Edit>) -> Result<()> {
    let owner = args.target.owner().context("give --topic, --group, --broker or --cluster")?;
    owner.require(session)?;
    if edits.iter().any(|it| it.1.is_none()) {
        warn_of_idle_unsets(session, &owner, &edits)?;
    }
    alter(session, &owner, &edits, true)?;
    if args.dry_run || !args.consent.yes {
        let losses = loss::of(session, &owner, &edits)
            .context("cannot tell whether this deletes records; pass --yes to go ahead")?;
        if args.dry_run {
            losses.iter().for_each(|it| session.warn(it));
        } else if !losses.is_empty() {
            confirm(args.consent, &losses, "let the broker delete records")?;
        }
    }
    if !args.dry_run {
        alter(session, &owner, &edits, false)?;
    }
    if let Owner::Cluster = owner {
        warn_of_brokers_own_values(session, &edits);
    }
    // A value may be a secret, so none is repeated.
    let keys = Vec::from_iter(edits.iter().map(|it| it.0.as_str()));
    let verb = match (args.dry_run, edits.iter().any(|it| it.1.is_some())) {
        (false, true) => "Set",
        (false, false) => "Unset",
        (true, true) => "Would set",
        (true, false) => "Would unset",
    };
    let json = json!({ "source": owner::source_name(owner.source()), "keys": keys, "changed": !args.dry_run });
    session.report.either(&json, &[format!("{verb} {} on {owner}.", keys.join(", "))])
}

fn alter(session: &mut Session, owner: &Owner, edits: &[Edit], validate_only: bool) -> Result<()> {
    let configs = edits.iter().map(|(key, value)| {
        // The operations are 0 to set and 1 to delete.
        AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(value.is_none().into())
            .with_value(value.as_deref().map(text))
    });
    let (kind, name) = owner.resource();
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource])
        .with_validate_only(validate_only);
    let remark = session.ask(owner.route(), &request, |mut response| {
        let it = response.responses.pop().context("the answer is empty")?;
        check_with(it.error_code, &it.error_message).map(|()| it.error_message)
    });
    let remark = remark.with_context(|| format!("cannot change the settings of {owner}"))?;
    remark.iter().filter(|it| validate_only && !it.is_empty()).for_each(|it| session.warn(it));
    Ok(())
}

/// A broker accepts the removal of what is not there, which would pass for a change.
fn warn_of_idle_unsets(session: &mut Session, owner: &Owner, edits: &[Edit]) -> Result<()> {
    let settings = owner.settings(session)?;
    for (key, _) in edits {
        let setting = settings.iter().find(|it| it.name.as_str() == key);
        let is_free_form = matches!(owner, Owner::Cluster) || key.starts_with("listener.name.");
        ensure!(setting.is_some() || is_free_form, "{owner} has no setting {key}");
        if setting.is_none_or(|it| it.config_source != owner.source()) {
            session.warn(&format!("{key} is not set on {owner}, so its value stays"));
        }
    }
    Ok(())
}

fn warn_of_brokers_own_values(session: &mut Session, edits: &[Edit]) {
    for id in session.broker_ids() {
        let settings = session.retry_within(GLANCE, |it| Owner::Broker(id).settings(it));
        for it in settings.iter().flatten().filter(|it| it.config_source == owner::BROKER) {
            if edits.iter().any(|(key, _)| key == it.name.as_str()) {
                session.warn(&format!("broker {id} has its own {}, which stays in force", it.name));
            }
        }
    }
}
