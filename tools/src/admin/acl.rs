//! `tailrace acl`.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use serde_json::{Value, json};

use super::options::Consent;
use super::refusal::check_with;
use super::report::table;
use super::session::{Session, To, text};
use super::terminal::{confirm, count};

/// Kafka's codes. In a filter, `ANY` matches every code.
const ANY: i8 = 1;
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the ACLs that match every flag given
    #[command(alias = "ls")]
    List(Selection),
    /// Allow or deny operations: one ACL for each principal, resource and operation
    #[command(alias = "add")]
    Create(Selection),
    /// Delete the ACLs that `list` shows with the same flags
    Delete {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// Such as User:alice, or User:* for everyone. A bare name is a user's
    #[arg(long)]
    principal: Vec<String>,
    /// What is allowed or denied
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    operation: Vec<Operation>,
    /// A topic, or * for all
    #[arg(short, long)]
    topic: Vec<String>,
    /// A group, or * for all
    #[arg(short, long)]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long, conflicts_with = "cluster")]
    prefixed: bool,
    /// The client's IP address [default for create: *]
    #[arg(long)]
    host: Option<String>,
    /// ACLs that allow, which is what create makes by default
    #[arg(long, conflicts_with = "deny")]
    allow: bool,
    /// ACLs that deny
    #[arg(long)]
    deny: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Acl {
    principal: String,
    kind: i8,
    name: String,
    pattern: i8,
    operation: i8,
    permission: i8,
    host: String,
}

impl Acl {
    fn row(&self) -> Value {
        let kinds = ["topic", "group", "cluster", "transactional-id", "delegation-token", "user"];
        let kind =
            usize::try_from(self.kind.saturating_sub(TOPIC)).ok().and_then(|it| kinds.get(it));
        let operation = Operation::value_variants().iter().find(|it| **it as i8 == self.operation);
        let operation = operation.and_then(ValueEnum::to_possible_value);
        json!({
            "principal": self.principal,
            "permission": if self.permission == ALLOW { "allow" } else { "deny" },
            "operation": operation.map_or(self.operation.to_string(), |it| it.get_name().into()),
            "resource": kind,
            "name": self.name,
            "pattern": if self.pattern == PREFIXED { "prefixed" } else { "literal" },
            "host": self.host,
        })
    }
}

impl Selection {
    fn principals(&self) -> Vec<String> {
        let typed = |it: &String| if it.contains(':') { it.clone() } else { format!("User:{it}") };
        self.principal.iter().map(typed).collect()
    }

    fn resources(&self) -> Vec<(i8, &str)> {
        let named = [
            (TOPIC, &self.topic),
            (GROUP, &self.group),
            (TRANSACTIONAL_ID, &self.transactional_id),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |it| (kind, it.as_str())));
        named.chain(self.cluster.then_some((CLUSTER, "kafka-cluster"))).collect()
    }

    fn matches(&self, acl: &Acl) -> bool {
        let (principals, resources) = (self.principals(), self.resources());
        (principals.is_empty() || principals.contains(&acl.principal))
            && (resources.is_empty() || resources.contains(&(acl.kind, &acl.name)))
            && (self.operation.is_empty()
                || self.operation.iter().any(|it| *it as i8 == acl.operation))
            && (!self.prefixed || acl.pattern == PREFIXED)
            && self.host.as_ref().is_none_or(|it| *it == acl.host)
            && (!self.allow || acl.permission == ALLOW)
            && (!self.deny || acl.permission == DENY)
    }
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    let acls = match command {
        Command::List(selection) => find(session, &selection)?,
        Command::Create(selection) => create(session, &selection)?,
        Command::Delete { selection, consent } => delete(session, &selection, consent)?,
    };
    session.report.rows(&Vec::from_iter(acls.iter().map(Acl::row)), "There are no such ACLs.")
}

fn find(session: &mut Session, selection: &Selection) -> Result<Vec<Acl>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let resources = session.ask(To::Any, &request, |it| {
        check_with(it.error_code, &it.error_message).map(|()| it.resources)
    })?;
    let acls = resources.iter().flat_map(|resource| {
        resource.acls.iter().map(|it| Acl {
            principal: it.principal.to_string(),
            kind: resource.resource_type,
            name: resource.resource_name.to_string(),
            pattern: resource.pattern_type,
            operation: it.operation,
            permission: it.permission_type,
            host: it.host.to_string(),
        })
    });
    let mut acls = Vec::from_iter(acls.filter(|it| selection.matches(it)));
    acls.sort();
    Ok(acls)
}

fn create(session: &mut Session, selection: &Selection) -> Result<Vec<Acl>> {
    let mut acls = Vec::new();
    for principal in selection.principals() {
        for (kind, name) in selection.resources() {
            acls.extend(selection.operation.iter().map(|&operation| Acl {
                principal: principal.clone(),
                kind,
                name: name.to_owned(),
                pattern: if selection.prefixed { PREFIXED } else { LITERAL },
                operation: operation as i8,
                permission: if selection.deny { DENY } else { ALLOW },
                host: selection.host.as_deref().unwrap_or("*").to_owned(),
            }));
        }
    }
    ensure!(
        !acls.is_empty(),
        "give --principal, --operation, and --topic, --group, --transactional-id or --cluster"
    );
    let creations = acls.iter().map(|it| {
        AclCreation::default()
            .with_principal(text(&it.principal))
            .with_resource_type(it.kind)
            .with_resource_name(text(&it.name))
            .with_resource_pattern_type(it.pattern)
            .with_operation(it.operation)
            .with_permission_type(it.permission)
            .with_host(text(&it.host))
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    let created = session.ask(To::Any, &request, |response| {
        response.results.iter().try_for_each(|it| check_with(it.error_code, &it.error_message))
    });
    created.context("not every ACL was created").map(|()| acls)
}

fn delete(session: &mut Session, selection: &Selection, consent: Consent) -> Result<Vec<Acl>> {
    ensure!(
        !selection.principal.is_empty() || !selection.resources().is_empty(),
        "give --principal, --topic, --group, --transactional-id or --cluster"
    );
    let acls = find(session, selection)?;
    ensure!(!acls.is_empty(), "there are no such ACLs");
    let rows = Vec::from_iter(acls.iter().map(Acl::row));
    confirm(consent, &table(&rows), &format!("delete {}", count(acls.len(), "ACL")))?;
    // One exact filter for each, so that only what was shown is deleted.
    let filters = acls.iter().map(|it| {
        DeleteAclsFilter::default()
            .with_principal_filter(Some(text(&it.principal)))
            .with_resource_type_filter(it.kind)
            .with_resource_name_filter(Some(text(&it.name)))
            .with_pattern_type_filter(it.pattern)
            .with_operation(it.operation)
            .with_permission_type(it.permission)
            .with_host_filter(Some(text(&it.host)))
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let deleted = session.ask(To::Any, &request, |response| {
        response.filter_results.iter().try_for_each(|filter| {
            check_with(filter.error_code, &filter.error_message)?;
            let mut matching = filter.matching_acls.iter();
            matching.try_for_each(|it| check_with(it.error_code, &it.error_message))
        })
    });
    deleted.context("not every ACL was deleted").map(|()| acls)
}
