use std::collections::HashSet;

use super::*;
use crate::environment::key_of;
use crate::registry;
use crate::setting::Status;

#[test]
fn each_key_is_declared_once_with_a_default_that_passes_its_checks() {
    let (mut names, mut topic_keys) = (HashSet::new(), HashSet::new());
    for setting in registry::all() {
        let name = setting.name;
        assert!(names.insert(name), "{name}");
        assert!(setting.topic_key.is_none_or(|key| topic_keys.insert(key)), "{name}");
        if !setting.default.is_empty() {
            assert_eq!(setting.parse(name, setting.default).as_deref(), Ok(setting.default));
        }
        assert!(registry::foreign(name).is_none() || name.starts_with("rsm.config."), "{name}");
        assert!(setting.status != Status::Honoured || !setting.help.is_empty(), "{name}");
        for synonym in setting.synonyms {
            assert_eq!(synonym.status, setting.status);
        }
    }
}

#[test]
fn every_broker_key_can_be_set_by_a_variable() {
    for setting in registry::broker_keys() {
        let variable = format!("KAFKA_{}", setting.name.replace('.', "_").to_uppercase());
        assert_eq!(key_of(&variable, "1").as_deref(), Some(setting.name));
    }
}

#[test]
fn both_ends_of_every_honoured_range_load() {
    let honoured = registry::all().filter(|setting| setting.status == Status::Honoured);
    for setting in honoured.filter(|setting| setting.min > i64::MIN) {
        for value in [setting.min, setting.max] {
            let overrides = vec![(setting.name.to_owned(), value.to_string())];
            let settings = Settings::load(&Inputs { overrides, ..Inputs::default() }).unwrap();
            assert!(settings.topic(&pairs(&[])).log.segment_span.as_millis() > 0);
        }
    }
}
