//! Turns any response into `path = value` fields, without what differs between any two brokers.
//!
//! kafka-protocol's types offer no reflection but `Debug`, so this reads their `{:#?}` form.

use std::collections::BTreeMap;
use std::fmt::Debug;

pub type Fields = BTreeMap<String, String>;

/// The fields that name an item of a list. Lists of named items may come in any order.
const NAMES: &[&str] = &[
    "api_key",
    "name",
    "topic",
    "resource_name",
    "key",
    "group_id",
    "member_id",
    "partition_index",
    "principal",
    "transactional_id",
];
/// The lists whose order has a meaning although their items have names.
const ORDERED: &[&str] = &["synonyms"];

pub enum Node {
    Value(String),
    Struct(Vec<(String, Node)>),
    List(Vec<Node>),
}

impl Node {
    pub fn of(answer: &impl Debug, aliases: &[(String, String)]) -> Node {
        let mut text = format!("{answer:#?}");
        for (id, alias) in aliases {
            text = text.replace(id, alias);
        }
        let mut lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        let first = lines.next().unwrap();
        Node::parse(first, &mut lines)
    }

    fn parse<'a>(first: &str, rest: &mut impl Iterator<Item = &'a str>) -> Node {
        let Some(opening @ ('{' | '[' | '(')) = first.chars().last() else {
            return Node::Value(first.to_owned());
        };
        let mut children = Vec::new();
        while let Some(line) = rest.next().filter(|line| !matches!(*line, "}" | "]" | ")")) {
            let (name, value) =
                if opening == '{' { line.split_once(": ").unwrap() } else { ("", line) };
            children.push((name.to_owned(), Node::parse(value, rest)));
        }
        match opening {
            '{' => Node::Struct(children),
            '(' if children.len() == 1 => children.remove(0).1,
            _ => Node::List(children.into_iter().map(|(_, child)| child).collect()),
        }
    }

    fn name(&self) -> Option<&str> {
        let Node::Struct(fields) = self else { return None };
        NAMES.iter().find_map(|wanted| match fields.iter().find(|(name, _)| name == wanted) {
            Some((_, Node::Value(value))) => Some(value.trim_matches('"')),
            _ => None,
        })
    }

    /// Lists and structures get a field of their own, so an empty one differs from a null one.
    pub fn flatten(&self, path: &str, out: &mut Fields) {
        let field = path.rsplit('.').next().unwrap();
        match self {
            Node::Value(value) => drop(out.insert(path.to_owned(), mask(field, value).to_owned())),
            Node::Struct(fields) => {
                out.insert(path.to_owned(), "present".to_owned());
                for (name, child) in fields {
                    child.flatten(&format!("{path}.{name}"), out);
                }
            }
            Node::List(items) => {
                out.insert(path.to_owned(), "[]".to_owned());
                for (position, item) in items.iter().enumerate() {
                    let name = item.name().filter(|_| !ORDERED.contains(&field));
                    let mut key = name.map_or_else(|| position.to_string(), str::to_owned);
                    while out.contains_key(&format!("{path}[{key}]")) {
                        key.push('+');
                    }
                    item.flatten(&format!("{path}[{key}]"), out);
                }
            }
        }
    }
}

/// Null, empty, zero and -1 are never hidden, because they mean "none".
fn mask<'a>(field: &str, value: &'a str) -> &'a str {
    let none = ["None", "\"\"", "0", "-1", "00000000-0000-0000-0000-000000000000"];
    match field {
        _ if none.contains(&value) => value,
        "error_message"
        | "acknowledge_error_message"
        | "batch_index_error_message"
        | "documentation" => "<text>",
        "cluster_id" | "session_id" | "producer_id" => "<id>",
        "topic_id" if !value.starts_with('<') => "<id>",
        "port" | "log_dir" => "<place>",
        "log_append_time_ms" | "last_timestamp" | "transaction_start_time_ms" => "<time>",
        "total_bytes" | "usable_bytes" => "<size>",
        _ => value,
    }
}

#[test]
fn a_response_becomes_named_fields() {
    use kafka_protocol::messages::DeleteTopicsResponse;
    use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;

    let topic = DeletableTopicResult::default()
        .with_name(Some(tailrace_kit::requests::name("a: [b")))
        .with_error_code(3)
        .with_error_message(Some("no such topic".into()));
    let response = DeleteTopicsResponse::default().with_responses(vec![topic.clone(), topic]);
    let mut fields = Fields::new();
    Node::of(&response, &[]).flatten("ask", &mut fields);
    assert_eq!(fields["ask.responses[a: [b].error_code"], "3");
    assert_eq!(fields["ask.responses[a: [b+].error_message"], "<text>");
}
