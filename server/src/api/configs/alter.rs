//! AlterConfigs and IncrementalAlterConfigs. A resource takes all of its edits or none, and the
//! answer comes once they are in effect.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_config::{Edit, Objection, Settings, Target};
use tailrace_metadata::{
    ConfigChange, ConfigOwner, Image, NodeId, Operation, Refusal, ResourceKind, is_internal,
    is_local_setting,
};

use super::resource::{Resource, require};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{DEFAULT_TIMEOUT_MS, invalid};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::{Each, Permit};
use crate::api::threads::{OnControl, infallible};

/// Bounds the size of a log entry, and the time for which other changes wait.
const RESOURCES_MAX: usize = 10_000;

/// Settings outlive their group, and every node holds them all.
const CONFIGURED_GROUPS_MAX: usize = 10_000;
const CONFIGURED_GROUP_ID_BYTES_MAX: usize = 1024;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const ALTER_EACH: Each = Each::of(&[
    (ResourceKind::Topic, Operation::AlterConfigs),
    (ResourceKind::Group, Operation::AlterConfigs),
    (ResourceKind::Cluster, Operation::AlterConfigs),
]);

/// One resource of either request, copied so that the frame is not held through the wait.
struct Asked {
    kind: i8,
    name: String,
    /// Whether the keys that are not named lose their values.
    replaces: bool,
    edits: Result<Vec<(String, Edit)>, Refusal>,
}

/// What to tell the caller of one resource.
struct Answer {
    kind: i8,
    name: StrBytes,
    code: i16,
    message: Option<StrBytes>,
}

impl Api for AlterConfigsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=2);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(ALTER_EACH);
    const HANDLER: Handler<Self> =
        |call, request| infallible(alter(call.context, call.permit, request));
}

async fn alter(node: &Node, permit: &Permit, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.into_iter().map(|resource| Asked {
        kind: resource.resource_type,
        name: resource.resource_name.to_string(),
        replaces: true,
        edits: edits(resource.configs.into_iter().map(|it| (it.name, SET, it.value))),
    });
    let asked = asked.collect();
    drop(request.unknown_tagged_fields);
    let answers = change(node, permit, asked, request.validate_only).await.into_iter().map(|it| {
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(it.kind)
            .with_resource_name(it.name)
            .with_error_code(it.code)
            .with_error_message(it.message)
    });
    AlterConfigsResponse::default().with_responses(answers.collect())
}

impl Api for IncrementalAlterConfigsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(ALTER_EACH);
    const HANDLER: Handler<Self> =
        |call, request| infallible(alter_incrementally(call.context, call.permit, request));
}

async fn alter_incrementally(
    node: &Node,
    permit: &Permit,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.into_iter().map(|resource| Asked {
        kind: resource.resource_type,
        name: resource.resource_name.to_string(),
        replaces: false,
        edits: edits(
            resource.configs.into_iter().map(|it| (it.name, it.config_operation, it.value)),
        ),
    });
    let asked = asked.collect();
    drop(request.unknown_tagged_fields);
    let answers = change(node, permit, asked, request.validate_only).await.into_iter().map(|it| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(it.kind)
            .with_resource_name(it.name)
            .with_error_code(it.code)
            .with_error_message(it.message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn edits(
    configs: impl Iterator<Item = (StrBytes, i8, Option<StrBytes>)>,
) -> Result<Vec<(String, Edit)>, Refusal> {
    let mut seen = HashSet::new();
    let edit = |(key, operation, value): (StrBytes, i8, Option<StrBytes>)| {
        let key = key.to_string();
        let edit = match (operation, value.map(|value| value.to_string())) {
            _ if !seen.insert(key.clone()) => Err(format!("{key:.100} is named twice.")),
            (DELETE, _) => Ok(Edit::Delete),
            (SET, Some(value)) => Ok(Edit::Set(value)),
            (APPEND, Some(value)) => Ok(Edit::Append(value)),
            (SUBTRACT, Some(value)) => Ok(Edit::Subtract(value)),
            (SET | APPEND | SUBTRACT, None) => Err(format!("{key:.100} needs a value.")),
            _ => Err(format!("There is no operation {operation}.")),
        };
        Ok((key, edit.map_err(invalid)?))
    };
    configs.map(edit).collect()
}

async fn change(
    node: &Node,
    permit: &Permit,
    mut asked: Vec<Asked>,
    validate_only: bool,
) -> Vec<Answer> {
    refuse_repeats_and_excess(&mut asked);
    for it in asked.iter_mut().filter(|it| it.edits.is_ok()) {
        if let Err(denial) = require(permit, it.kind, &it.name) {
            it.edits = Err(denial);
        }
    }
    let mut remarks = vec![Vec::new(); asked.len()];
    // Judging thousands of resources takes too long for a thread that Raft may need.
    let plan_all = |image: &Image| {
        tokio::task::block_in_place(|| plan_all(&node.settings, image, &asked, &mut remarks))
    };
    let mut outcomes = node.cluster.change_configs(plan_all, validate_only).await;
    if !validate_only && outcomes.iter().any(Result::is_ok) {
        let in_effect = node.caught_up(DEFAULT_TIMEOUT_MS).await;
        for ((outcome, asked), remarks) in outcomes.iter_mut().zip(&asked).zip(&remarks) {
            if let Ok(change) = outcome {
                log(node, asked, change, remarks);
                if let Err(late) = &in_effect {
                    *outcome = Err(late.clone());
                }
            }
        }
    }
    let answers =
        asked.into_iter().zip(outcomes).zip(remarks).map(|((asked, outcome), remarks)| {
            let (code, message) = match outcome {
                Ok(_) => (0, (!remarks.is_empty()).then(|| remarks.join("; "))),
                Err(refusal) => (refusal.code.code(), Some(refusal.message)),
            };
            Answer {
                kind: asked.kind,
                name: asked.name.into(),
                code,
                message: message.map(Into::into),
            }
        });
    answers.collect()
}

fn refuse_repeats_and_excess(asked: &mut [Asked]) {
    let is_excessive = asked.len() > RESOURCES_MAX;
    let mut counts: HashMap<_, usize> = HashMap::new();
    asked.iter().for_each(|it| *counts.entry((it.kind, it.name.clone())).or_default() += 1);
    for it in asked {
        if is_excessive {
            let message = format!("One request may change at most {RESOURCES_MAX} resources.");
            it.edits = Err(Refusal::new(ResponseError::PolicyViolation, message));
        } else if counts[&(it.kind, it.name.clone())] > 1 {
            it.edits = Err(invalid("The resource is named twice."));
        }
    }
}

/// Each resource is judged under the broker values that the ones before it leave.
fn plan_all(
    at_start_up: &Settings,
    image: &Image,
    asked: &[Asked],
    remarks: &mut [Vec<String>],
) -> Vec<Result<ConfigChange, Refusal>> {
    let node = NodeId(at_start_up.broker().node_id);
    let mut cluster_wide = image.broker_configs(None).clone();
    let mut this_broker = image.broker_configs(Some(node)).clone();
    let mut settings = at_start_up.with_dynamic(&cluster_wide, &this_broker);
    let mut configured_groups = image.configured_groups().len();
    let plan = |(asked, remarks): (&Asked, &mut Vec<String>)| {
        let edits = asked.edits.as_ref().map_err(Refusal::clone)?;
        let (owner, target, current) = match Resource::find(image, node, asked.kind, &asked.name)? {
            Resource::Topic(it) => (ConfigOwner::Topic(it.id), Target::Topic, &it.configs),
            Resource::ThisBroker => (ConfigOwner::Broker(node), Target::Broker, &this_broker),
            Resource::Cluster => (ConfigOwner::Cluster, Target::Cluster, &cluster_wide),
            Resource::Group => {
                return plan_group(&settings, image, asked, edits, &mut configured_groups);
            }
            Resource::Bare(reason) => return Err(invalid(reason)),
        };
        let altered = match asked.replaces {
            true => settings.replace(target, current, edits),
            false => settings.alter(target, current.clone(), edits),
        };
        let altered = altered.map_err(|objection| match objection {
            Objection::Invalid(message) if target != Target::Topic => invalid(message),
            Objection::Invalid(message) | Objection::Unknown(message) => {
                Refusal::new(ResponseError::InvalidConfig, message)
            }
        })?;
        if target == Target::Topic && is_internal(&asked.name) {
            let config = settings.topic(&altered.values);
            if config.delete || !config.compact {
                let message = "This topic holds the broker's own state, so its cleanup.policy must stay compact.";
                return Err(Refusal::new(ResponseError::InvalidConfig, message));
            }
        }
        let is_followed = |(key, _): &(&String, &String)| !is_local_setting(key);
        if let Some(topic) = image.topic(&asked.name).filter(|_| target == Target::Topic)
            && !topic
                .configs
                .iter()
                .filter(is_followed)
                .eq(altered.values.iter().filter(is_followed))
        {
            topic.check_own()?;
        }
        if target != Target::Topic {
            let own = if target == Target::Broker { &mut this_broker } else { &mut cluster_wide };
            own.clone_from(&altered.values);
            settings = at_start_up.with_dynamic(&cluster_wide, &this_broker);
        }
        *remarks = altered.remarks;
        Ok(ConfigChange { owner, configs: altered.values })
    };
    asked.iter().zip(remarks).map(plan).collect()
}

/// `configured` counts the groups that have settings.
fn plan_group(
    settings: &Settings,
    image: &Image,
    asked: &Asked,
    edits: &[(String, Edit)],
    configured: &mut usize,
) -> Result<ConfigChange, Refusal> {
    let current = image.group_configs(&asked.name);
    let kept = if asked.replaces { Default::default() } else { current.clone() };
    let configs = settings.alter_group(kept, edits).map_err(|objection| {
        let (Objection::Invalid(message) | Objection::Unknown(message)) = objection;
        Refusal::new(ResponseError::InvalidConfig, message)
    })?;
    let is_added = current.is_empty() && !configs.is_empty();
    if asked.name.len() > CONFIGURED_GROUP_ID_BYTES_MAX
        || (is_added && *configured >= CONFIGURED_GROUPS_MAX)
    {
        let message = format!(
            "At most {CONFIGURED_GROUPS_MAX} groups can have settings, \
             each with an id of at most {CONFIGURED_GROUP_ID_BYTES_MAX} bytes."
        );
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    *configured += usize::from(is_added);
    Ok(ConfigChange { owner: ConfigOwner::Group(asked.name.clone()), configs })
}

fn log(node: &Node, asked: &Asked, change: &ConfigChange, remarks: &[String]) {
    let settings = node.catalogs.borrow().settings.clone();
    let (owner, warnings) = match &change.owner {
        ConfigOwner::Group(id) => (format!("group {id:?}"), Vec::new()),
        ConfigOwner::Topic(_) => {
            let findings = settings.check_topic_overrides(&change.configs).into_iter().flatten();
            (format!("topic {}", asked.name), findings.map(|it| it.to_string()).collect())
        }
        ConfigOwner::Broker(id) => {
            (format!("broker {id}"), [remarks, &settings.hidden_values()].concat())
        }
        ConfigOwner::Cluster => {
            ("every broker".to_owned(), [remarks, &settings.hidden_values()].concat())
        }
    };
    tracing::info!("the dynamic settings of {owner} are now {:?}", change.configs);
    warnings.iter().for_each(|warning| tracing::warn!("{owner}: {warning}"));
}
