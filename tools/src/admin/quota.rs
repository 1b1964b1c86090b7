//! `tailrace quota`.

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::EntryData as Described;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use serde_json::json;

use super::options::setting;
use super::refusal::check_with;
use super::session::{Session, To, text};
use crate::units;

const USER: &str = "user";
const CLIENT: &str = "client-id";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List quotas: all, or those that name a user or a client
    #[command(aliases = ["ls", "get"])]
    List(Entity),
    /// Set quotas of a user, a client, or a user's client
    Set {
        /// producer_byte_rate, consumer_byte_rate or cold_byte_rate per second, such as
        /// cold_byte_rate=50MiB; or request_percentage
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = quota, requires = "entity")]
        values: Vec<(String, f64)>,
        #[command(flatten)]
        entity: Entity,
    },
    /// Remove quotas
    Unset {
        #[arg(required = true, requires = "entity")]
        keys: Vec<String>,
        #[command(flatten)]
        entity: Entity,
    },
}

#[derive(clap::Args)]
#[group(id = "entity")]
pub struct Entity {
    /// This user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// The clients with this client id
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client")]
    default_client: bool,
}

impl Entity {
    /// Types and names. The default has no name.
    fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        [(USER, &self.user, self.default_user), (CLIENT, &self.client, self.default_client)]
            .into_iter()
            .filter(|(_, name, is_default)| name.is_some() || *is_default)
            .map(|(kind, name, _)| (kind, name.as_deref()))
    }

    fn describe(&self) -> String {
        let part = |(kind, name): (_, Option<_>)| format!("{kind} {}", name.unwrap_or("<default>"));
        Vec::from_iter(self.parts().map(part)).join(" with ")
    }
}

fn quota(text: &str) -> Result<(String, f64), String> {
    let (key, value) = setting(text.strip_suffix("/s").unwrap_or(text))?;
    let number = value.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
    Ok((key, number.ok_or("the value must be a number above zero")?))
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    let op = |key: &str| OpData::default().with_key(text(key));
    match command {
        Command::List(entity) => list(session, &entity),
        Command::Set { values, entity } => {
            let ops = values.iter().map(|(key, it)| op(key).with_value(*it));
            alter(session, &entity, "Set", ops.collect())
        }
        Command::Unset { keys, entity } => {
            // A broker accepts the removal of what is not there, which would pass for a change.
            let set = describe(session, &entity, true)?;
            for key in &keys {
                if !set.iter().flat_map(|it| &it.values).any(|it| *it.key == **key) {
                    session.warn(&format!("{key} is not set for {}", entity.describe()));
                }
            }
            let ops = keys.iter().map(|key| op(key).with_remove(true));
            alter(session, &entity, "Unset", ops.collect())
        }
    }
}

/// With `is_strict`, only the entity itself, and not those that have it as a part.
fn describe(session: &mut Session, entity: &Entity, is_strict: bool) -> Result<Vec<Described>> {
    let components = entity.parts().map(|(kind, name)| {
        // The match types are 0 for a name and 1 for the default.
        ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(name.is_none().into())
            .with_match(name.map(text))
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    session.ask(To::Any, &request.with_strict(is_strict), |it| {
        check_with(it.error_code, &it.error_message).map(|()| it.entries.unwrap_or_default())
    })
}

fn list(session: &mut Session, entity: &Entity) -> Result<()> {
    let mut rows = Vec::new();
    for entry in describe(session, entity, false)? {
        let [user, client] = [USER, CLIENT].map(|kind| {
            let part = entry.entity.iter().find(|it| it.entity_type.as_str() == kind);
            part.map(|it| it.entity_name.as_deref().unwrap_or("<default>"))
        });
        for it in entry.values.iter().filter(|_| user.or(client).is_some()) {
            let value = match it.value {
                rate if !session.report.is_json && it.key.ends_with("byte_rate") => {
                    json!(format!("{rate} ({}/s)", units::bytes(rate)))
                }
                whole if whole.fract() == 0.0 => json!(whole as u64),
                other => json!(other),
            };
            rows.push(json!({ "user": user, "client": client, "quota": *it.key, "value": value }));
        }
    }
    rows.sort_by_cached_key(ToString::to_string);
    session.report.rows(&rows, "There are no such quotas.")
}

fn alter(session: &mut Session, entity: &Entity, verb: &str, ops: Vec<OpData>) -> Result<()> {
    let keys = Vec::from_iter(ops.iter().map(|it| it.key.to_string()));
    let parts = entity.parts().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    let altered = session.ask(To::Any, &request, |response| {
        response.entries.iter().try_for_each(|it| check_with(it.error_code, &it.error_message))
    });
    let whom = entity.describe();
    altered.with_context(|| format!("cannot change the quotas of {whom}"))?;
    let line = format!("{verb} {} for {whom}.", keys.join(", "));
    session.report.either(&json!({ "keys": keys, "changed": true }), &[line])
}
