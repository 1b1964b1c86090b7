//! `tailrace cluster level` and `raise-level`.

use anyhow::{Context, Result, bail};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiVersionsRequest, UpdateFeaturesRequest};
use serde_json::json;
use tailrace_metadata::FeatureLevel;

use super::describe;
use crate::admin::layout::GLANCE;
use crate::admin::options::Consent;
use crate::admin::refusal::{check, check_with};
use crate::admin::session::{Session, To};
use crate::admin::terminal::confirm;

#[derive(clap::Args)]
pub struct RaiseArgs {
    /// The level to rise to [default: the newest that a broker supports]
    level: Option<i16>,
    /// Only check that it could rise
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

/// What a broker says. The first release says nothing, and neither does Kafka.
#[derive(Clone, Copy)]
struct Levels {
    current: i16,
    newest: i16,
}

pub fn show(session: &mut Session) -> Result<()> {
    let mut rows = Vec::new();
    for broker in describe(session)?.brokers {
        let id = broker.broker_id.0;
        let levels = if broker.is_fenced {
            None
        } else {
            let levels = ask(session, id);
            session.tolerate(levels).flatten()
        };
        rows.push(json!({
            "broker": id,
            "state": if broker.is_fenced { "fenced" } else { "up" },
            "level": levels.map(|levels| levels.current),
            "supports": levels.map(|levels| levels.newest),
        }));
    }
    session.report.rows(&rows, "There are no brokers.")
}

pub fn raise(session: &mut Session, args: RaiseArgs) -> Result<()> {
    let mut answers = Vec::new();
    for broker in describe(session)?.brokers.iter().filter(|broker| !broker.is_fenced) {
        let id = broker.broker_id.0;
        answers.extend(ask(session, id)?.map(|levels| (id, levels)));
    }
    let Some((broker, levels)) = answers.into_iter().max_by_key(|(_, levels)| levels.newest) else {
        bail!("no broker runs a release of Tailrace that has feature levels");
    };
    let (from, to) = (levels.current, args.level.unwrap_or(levels.newest));
    let update = FeatureUpdateKey::default()
        .with_feature(FeatureLevel::FEATURE.into())
        .with_max_version_level(to);
    let send = |session: &mut Session, validate_only| {
        let request = UpdateFeaturesRequest::default()
            .with_feature_updates(vec![update.clone()])
            .with_validate_only(validate_only)
            .with_timeout_ms(session.timeout_ms());
        session.ask(To::Broker(broker), &request, |response| {
            check_with(response.error_code, &response.error_message)
        })
    };
    send(session, true)?;
    let line = if to == from {
        format!("The feature level is {to} already.")
    } else if args.dry_run {
        format!("The feature level can rise from {from} to {to}.")
    } else {
        let action = format!(
            "raise the feature level from {from} to {to}, after which no node can go back to a \
             release without it"
        );
        confirm(args.consent, &[], &action)?;
        send(session, false)?;
        format!("Raised the feature level from {from} to {to}.")
    };
    session.report.either(&json!({ "from": from, "to": to, "dry_run": args.dry_run }), &[line])
}

fn ask(session: &mut Session, broker: i32) -> Result<Option<Levels>> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name("tailrace".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into());
    let response = session.retry_within(GLANCE, |session| {
        session.ask(To::Broker(broker), &request, |response| {
            check(response.error_code).map(|()| response)
        })
    });
    let response = response.with_context(|| format!("cannot ask broker {broker}"))?;
    let current = response.finalized_features.iter().find(|it| *it.name == *FeatureLevel::FEATURE);
    let newest = response.supported_features.iter().find(|it| *it.name == *FeatureLevel::FEATURE);
    Ok(current.zip(newest).map(|(current, newest)| Levels {
        current: current.max_version_level,
        newest: newest.max_version,
    }))
}
