use super::*;
use crate::Assignor::{Range, Uniform};
use crate::{Edit, Objection, OffsetReset};

fn with(key: &str, value: &str) -> Result<Settings, ConfigError> {
    let overrides = vec![(key.to_owned(), value.to_owned())];
    Settings::load(&Inputs { overrides, ..Inputs::default() })
}

#[test]
fn assignors_are_named_as_in_kafka_and_a_plug_in_is_refused() {
    let assignors =
        |list| with("group.consumer.assignors", list).map(|it| it.groups().consumer.assignors);
    let by_class = "org.apache.kafka.coordinator.group.assignor.RangeAssignor,uniform";
    assert_eq!(assignors(by_class).unwrap(), [Range, Uniform]);
    assert_eq!(assignors("uniform").unwrap(), [Uniform]);
    assert!(assignors("com.example.Assignor").is_err() && assignors("").is_err());
}

#[test]
fn group_may_set_its_times_within_the_brokers_bounds() {
    let settings = with("group.consumer.min.session.timeout.ms", "1000").unwrap();
    let set = |key: &str, value: &str| {
        settings.alter_group(pairs(&[]), &[(key.to_owned(), Edit::Set(value.to_owned()))])
    };
    let own = set("consumer.session.timeout.ms", " 6000").unwrap();
    assert_eq!(settings.groups().consumer.session_timeout_ms(&own), 6000);
    // Beyond the bounds, not above the heartbeat's interval, and no number.
    for value in ["999", "60001", "5000", "soon"] {
        assert!(matches!(set("consumer.session.timeout.ms", value), Err(Objection::Invalid(_))));
    }
    assert!(matches!(set("streams.session.timeout.ms", "50000"), Err(Objection::Unknown(_))));
}

#[test]
fn assignment_interval_follows_the_dynamic_value() {
    let dynamic = pairs(&[("group.consumer.assignment.interval.ms", "7")]);
    let settings = Settings::load(&Inputs::default()).unwrap().with_dynamic(&dynamic, &pairs(&[]));
    assert_eq!(settings.groups().consumer.assignment_interval_ms(&pairs(&[])), 7);
}

#[test]
fn share_group_starts_at_either_end_or_some_time_ago() {
    let settings = Settings::load(&Inputs::default()).unwrap();
    let reset = |value: &str| {
        let edit = ("share.auto.offset.reset".to_owned(), Edit::Set(value.to_owned()));
        let own = settings.alter_group(pairs(&[]), &[edit]).ok()?;
        Some(settings.groups().share.delivery_rules(&own).offset_reset)
    };
    let ago = |ms| Some(OffsetReset::ByDuration(std::time::Duration::from_millis(ms)));
    assert_eq!(reset("earliest"), Some(OffsetReset::Earliest));
    assert_eq!(reset("by_duration:P1DT2H3M4.5S"), ago(93_784_500));
    assert_eq!(reset("by_duration:pt90m"), ago(5_400_000));
    for duration in ["", "P", "PT", "P1DT", "P1H", "PT-1S", "PT1.5H", "PT1S1M", "PT1e3S", "1h"] {
        assert_eq!(reset(&format!("by_duration:{duration}")), None, "{duration}");
    }
    assert_eq!(reset("none"), None);
}
