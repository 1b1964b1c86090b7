use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use crate::{Command, ConfigChange, ConfigOwner, FeatureLevel, NodeId, State, encoding};

fn take_over(feature_level: FeatureLevel) -> Command {
    Command::TakeOver { controller: NodeId(1), cluster_id: "c".into(), feature_level }
}

fn settings(keys: &[&str]) -> BTreeMap<String, String> {
    keys.iter().map(|&key| (key.to_owned(), "value".to_owned())).collect()
}

fn json(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap().split_off(1)
}

/// The first release refuses a field that it does not know.
#[test]
fn first_level_is_stored_as_it_was_before_there_were_levels() {
    let command = take_over(FeatureLevel::FIRST);
    let stored = json(encoding::encode(&command).unwrap());
    assert_eq!(stored, r#"{"take_over":{"controller":1,"cluster_id":"c"}}"#);
    let mut state = State::default();
    state.apply(command);
    assert_eq!(
        json(state.encode().unwrap()),
        r#"{"version":1,"cluster_id":"c","controller":1,"brokers":[],"topics":[],"deleted":[],"next_producer_id":0}"#
    );
}

#[test]
fn level_is_set_by_the_founder_only_rises_and_is_in_the_snapshot() {
    let mut founded = State::default();
    founded.apply(take_over(FeatureLevel::NEWEST));
    founded.apply(take_over(FeatureLevel::FIRST));
    founded.apply(Command::RaiseFeatureLevel(FeatureLevel::FIRST));
    assert_eq!(founded.image.feature_level(), FeatureLevel::NEWEST);
    assert_eq!(State::decode(&founded.encode().unwrap()).unwrap(), founded);

    let mut older = State::default();
    older.apply(take_over(FeatureLevel::FIRST));
    older.apply(take_over(FeatureLevel::NEWEST));
    assert_eq!(older.image.feature_level(), FeatureLevel::FIRST);
    older.apply(Command::RaiseFeatureLevel(FeatureLevel::NEWEST));
    assert_eq!(older.image.feature_level(), FeatureLevel::NEWEST);
}

#[test]
fn level_above_this_releases_is_refused_by_its_number() {
    let next = FeatureLevel(FeatureLevel::NEWEST.0 + 1);
    let mut state = State::default();
    state.apply(take_over(next));
    let commands = [take_over(next), Command::RaiseFeatureLevel(next)];
    let errors = commands.map(|it| encoding::decode::<Command>(&encoding::encode(&it).unwrap()));
    let errors = errors.into_iter().map(Result::unwrap_err);
    for error in errors.chain([State::decode(&state.encode().unwrap()).unwrap_err()]) {
        assert!(error.to_string().contains(&format!("at feature level {next}")), "{error}");
    }
}

#[test]
fn only_settings_that_the_first_release_knows_are_stored_at_the_first_level() {
    let level_of = |keys| {
        let change = ConfigChange { owner: ConfigOwner::Cluster, configs: settings(keys) };
        Command::SetConfigs { changes: vec![change], expected: Vec::new() }.level()
    };
    assert_eq!(level_of(&["retention.ms", "tailrace.cold.byte.rate"]), FeatureLevel::FIRST);
    assert_eq!(level_of(&["retention.ms", "tailrace.durability"]), FeatureLevel::DURABILITY);
    assert_eq!(level_of(&["tailrace.not.listed"]), FeatureLevel::NEWEST);

    let durability = settings(&["retention.ms", "tailrace.durability"]);
    assert_eq!(FeatureLevel::DURABILITY.allows_settings(&durability), Ok(()));
    let refusal = FeatureLevel::FIRST.allows_settings(&durability).unwrap_err();
    assert_eq!(refusal.code, ResponseError::InvalidConfig);
    assert!(refusal.message.starts_with("tailrace.durability needs feature level 2"), "{refusal}");
}

#[test]
fn settings_of_a_group_wait_for_their_level_and_are_stored_only_while_there_are_some() {
    let set = |keys| {
        let change =
            ConfigChange { owner: ConfigOwner::Group("g".into()), configs: settings(keys) };
        Command::SetConfigs { changes: vec![change], expected: Vec::new() }
    };
    assert_eq!(set(&[]).level(), FeatureLevel::CONSUMER_GROUPS);

    let mut state = State::default();
    state.apply(set(&["key"]));
    let loaded = State::decode(&state.encode().unwrap()).unwrap();
    assert_eq!(*loaded.image.group_configs("g"), settings(&["key"]));
    state.apply(set(&[]));
    assert!(!String::from_utf8(state.encode().unwrap()).unwrap().contains("group_configs"));
}
