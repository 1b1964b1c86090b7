//! A script for changing and describing client quotas.

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::side::{Side, text};
use crate::quotas::{Entity, alteration};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

const RATE: &str = "producer_byte_rate";
/// So high that a default throttles no other script.
const HIGH: Option<f64> = Some(1e15);

type Filter<'a> = &'a [(&'a str, i8, Option<&'a str>)];

fn alter(side: &mut Side, label: &str, request: &AlterClientQuotasRequest) {
    for version in side.versions::<AlterClientQuotasRequest>() {
        side.ask_tidied(label, version, request, |_, response| {
            for entry in &mut response.entries {
                entry.entity.sort_by_key(|part| part.entity_type.clone());
            }
            response.entries.sort_by_key(|entry| format!("{:?}", entry.entity));
        });
    }
}

fn describe(side: &mut Side, label: &str, filter: Filter) {
    let component = |&(kind, how, name): &(&str, i8, Option<&str>)| {
        let component = ComponentData::default().with_entity_type(text(kind));
        component.with_match_type(how).with_match(name.map(text))
    };
    let components: Vec<_> = filter.iter().map(component).collect();
    for strict in [false, true] {
        let request = DescribeClientQuotasRequest::default().with_components(components.clone());
        let (request, label) = (request.with_strict(strict), format!("{label} strict={strict}"));
        for version in side.versions::<DescribeClientQuotasRequest>() {
            side.ask_tidied(&label, version, &request, |_, response| {
                let Some(entries) = &mut response.entries else { return };
                for entry in entries.iter_mut() {
                    entry.entity.sort_by_key(|part| part.entity_type.clone());
                }
                entries.sort_by_key(|entry| format!("{:?}", entry.entity));
            });
        }
    }
}

pub fn client_quotas(side: &mut Side) {
    let (user, client) = (("user", Some("bob")), ("client-id", Some("app")));
    let (any_user, any_client) = (("user", None), ("client-id", None));
    let entities: [Entity; 6] =
        [&[user], &[client], &[user, client], &[user, any_client], &[any_user], &[any_client]];
    let for_all = |values: &[_]| {
        let entries = entities.iter().flat_map(|entity| alteration(entity, values).entries);
        AlterClientQuotasRequest::default().with_entries(entries.collect())
    };
    alter(side, "set", &for_all(&[(RATE, HIGH)]));
    let more = [("consumer_byte_rate", Some(7.0)), ("request_percentage", Some(0.25))];
    alter(side, "add", &alteration(&[user], &more));
    alter(side, "remove", &alteration(&[user], &[(RATE, None), ("unknown", None)]));
    alter(side, "no change", &alteration(&[client], &[]));
    alter(side, "repeated type", &alteration(&[any_user, user], &more));
    alter(side, "validate", &alteration(&[client], &more).with_validate_only(true));
    refusals(side);
    side.settle();

    let filters: [(&str, Filter); 16] = [
        ("all", &[]),
        ("user", &[("user", EXACT, Some("bob"))]),
        ("no such user", &[("user", EXACT, Some("eve"))]),
        ("default client", &[("client-id", DEFAULT, None)]),
        ("any user", &[("user", ANY, None)]),
        ("both", &[("user", EXACT, Some("bob")), ("client-id", ANY, None)]),
        ("any ip", &[("ip", ANY, None)]),
        ("ip and user", &[("ip", ANY, None), ("user", ANY, None)]),
        ("type twice", &[("user", ANY, None), ("user", DEFAULT, None)]),
        ("empty type", &[("", ANY, None)]),
        ("unknown type", &[("group", ANY, None)]),
        ("empty name", &[("user", EXACT, Some(""))]),
        ("exact without name", &[("user", EXACT, None)]),
        ("default with name", &[("user", DEFAULT, Some("bob"))]),
        ("any with name", &[("user", ANY, Some("bob"))]),
        ("unknown match", &[("user", 3, None)]),
    ];
    for (label, filter) in filters {
        describe(side, label, filter);
    }
    alter(side, "clear", &for_all(&[(RATE, None), (more[0].0, None), (more[1].0, None)]));
    side.settle();
    describe(side, "cleared", &[]);
}

fn refusals(side: &mut Side) {
    let eve = ("user", Some("eve"));
    let entities: [(&str, Entity); 4] = [
        ("no entity", &[]),
        ("nameless", &[("user", Some(""))]),
        ("unknown entity", &[("group", Some("g"))]),
        ("user with ip", &[eve, ("ip", None)]),
    ];
    for (label, entity) in entities {
        alter(side, label, &alteration(entity, &[(RATE, HIGH)]));
    }
    for (label, key, value) in [
        ("unknown key", "unknown", 1.0),
        ("zero", RATE, 0.0),
        ("negative", "request_percentage", -1.0),
        ("fraction", RATE, 1.5),
        ("too large", RATE, 1e19),
    ] {
        let values = [("consumer_byte_rate", HIGH), (key, Some(value))];
        alter(side, label, &alteration(&[eve], &values));
    }
    alter(side, "key twice", &alteration(&[eve], &[(RATE, HIGH), (RATE, None)]));

    let mut check = |label, request: AlterClientQuotasRequest| {
        alter(side, label, &request.with_validate_only(true));
    };
    let mut twice = alteration(&[eve], &[(RATE, HIGH)]);
    twice.entries.extend(twice.entries.clone());
    check("entity twice", twice);
    check("cold", alteration(&[eve], &[("cold_byte_rate", HIGH)]));
    check("mutations", alteration(&[eve], &[("controller_mutation_rate", HIGH)]));
    check("ip", alteration(&[("ip", None)], &[("connection_creation_rate", Some(9.0))]));
}
