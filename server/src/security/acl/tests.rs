use std::net::IpAddr;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use tailrace_metadata::Operation::{self, *};
use tailrace_metadata::Permission::{self, Allow, Deny};
use tailrace_metadata::{Acl, Acls, Pattern, ResourceKind};

use super::access::{denial_line, denial_log};
use super::rules::Rules;
use super::{Filter, NameMatch, Resource, host_range, hosts};

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// For alice, on a topic. A name that ends in `+` is a prefix.
fn acl(permission: Permission, operation: Operation, name: &str) -> Acl {
    Acl {
        kind: ResourceKind::Topic,
        pattern: if name.ends_with('+') { Pattern::Prefixed } else { Pattern::Literal },
        name: name.trim_end_matches('+').into(),
        principal: "User:alice".into(),
        host: "*".into(),
        operation,
        permission,
    }
}

fn of(principal: &str, acl: Acl) -> Acl {
    Acl { principal: principal.into(), ..acl }
}

fn alice(acls: &Acls, allows_uncovered: bool) -> Rules<'_> {
    Rules { acls, allows_uncovered, user: "alice", host: address("10.1.2.3") }
}

fn may(acls: &[Acl], operation: Operation, topic: &str) -> bool {
    alice(&acls.iter().cloned().collect(), false).allow(operation, Resource::topic(topic))
}

#[test]
fn grant_covers_its_name_its_prefix_or_everything() {
    for (name, expected) in [
        ("logs", [true, false, false]),
        ("logs+", [true, true, false]),
        ("*", [true, true, true]),
        ("*+", [false, false, false]),
        ("log*", [false, false, false]),
    ] {
        let found = ["logs", "logs-1", "log"].map(|it| may(&[acl(Allow, Read, name)], Read, it));
        assert_eq!(found, expected, "{name}");
    }
    let on_group = Acl { kind: ResourceKind::Group, ..acl(Allow, All, "*") };
    assert!(!may(&[on_group], Read, "logs"));
}

#[test]
fn grant_is_for_its_user_or_for_every_user() {
    let others = ["Group:alice", "User:al", "User:alice2", "user:alice", "User:", "Vip:*"];
    let others = others.map(|it| of(it, acl(Allow, Read, "t")));
    assert!(!may(&others, Read, "t"));
    for principal in ["User:alice", "User:*"] {
        assert!(may(&[&others[..], &[of(principal, acl(Allow, Read, "t"))]].concat(), Read, "t"));
    }
}

#[test]
fn host_is_an_address_a_range_or_any() {
    let from = |host: &str| may(&[Acl { host: host.into(), ..acl(Allow, Read, "t") }], Read, "t");
    for host in ["*", "10.1.2.3", "10.1.2.3/32", "10.1.2.0/30", "10.0.0.0/8", "0.0.0.0/0"] {
        assert!(from(host), "{host}");
    }
    for host in ["10.1.2.4", "10.1.2.0/31", "11.0.0.0/8", "::/0", "localhost"] {
        assert!(!from(host), "{host}");
    }
    assert!(hosts::covers("0:0:0:0:0:0:0:1", address("::1")));
    assert!(hosts::covers("2001:db8::/32", address("2001:db8::7")));
    assert!(!hosts::covers("2001:db8::/32", address("2001:db9::7")));
    assert_eq!(["10.0.0.0/33", "::/129", "a/8", "::ffff:1.2.3.4/120"].map(host_range), [None; 4]);
}

#[test]
fn denial_beats_a_grant_however_wide_either_is() {
    for (granted, denied) in [("t", "*"), ("*", "t"), ("t", "t+"), ("t+", "t"), ("t", "t")] {
        for principal in ["User:alice", "User:*"] {
            let acls = [acl(Allow, All, granted), of(principal, acl(Deny, Read, denied))];
            assert!(!may(&acls, Read, "t") && may(&acls, Write, "t"), "{acls:?}");
        }
    }
    assert!(!may(&[acl(Allow, Read, "t"), acl(Deny, All, "t")], Describe, "t"));
}

#[test]
fn grant_implies_describing_and_a_denial_implies_nothing() {
    for operation in [Read, Write, Create, Delete, Alter, AlterConfigs, ClusterAction] {
        let granted = [acl(Allow, operation, "t")];
        let describes = [Read, Write, Delete, Alter].contains(&operation);
        assert_eq!(may(&granted, Describe, "t"), describes, "{operation:?}");
        assert_eq!(may(&granted, DescribeConfigs, "t"), operation == AlterConfigs);
        let denied = [acl(Allow, All, "t"), acl(Deny, operation, "t")];
        assert!(may(&denied, Describe, "t") && may(&denied, DescribeConfigs, "t"));
    }
    assert!(!may(&[acl(Allow, Describe, "t")], Read, "t"));
}

#[test]
fn anyones_acl_ends_a_resources_openness_to_everyone() {
    let acls = Acls::from_iter([of("User:bob", acl(Allow, Write, "a+"))]);
    let open = |name| alice(&acls, true).allow(Read, Resource::topic(name));
    assert_eq!([open("a"), open("ab"), open("b")], [false, false, true]);
    assert!(!alice(&acls, false).allow(Read, Resource::topic("b")));
}

#[test]
fn some_topic_is_writable_unless_denials_cover_every_grant() {
    for (granted, denied, expected) in [
        ("t", "u", true),
        ("t", "t", false),
        ("tt", "t+", false),
        ("t+", "t", true),
        ("t+", "tt+", true),
        ("tt+", "t+", false),
        ("*", "t+", true),
        ("t+", "*", false),
    ] {
        let acls = Acls::from_iter([acl(Allow, Write, granted), acl(Deny, Write, denied)]);
        let found = alice(&acls, false).allow_on_some(Write, ResourceKind::Topic);
        assert_eq!(found, expected, "{granted} but not {denied}");
    }
    let acls = Acls::from_iter([acl(Allow, Read, "t"), of("User:bob", acl(Allow, Write, "t"))]);
    let found = [false, true].map(|it| alice(&acls, it).allow_on_some(Write, ResourceKind::Topic));
    assert_eq!(found, [false, true]);
}

fn named(name: &str, name_match: NameMatch) -> Filter<'_> {
    let (kind, principal, host, operation, permission) = Default::default();
    Filter { name: Some(name), name_match, kind, principal, host, operation, permission }
}

#[test]
fn filter_matches_a_name_exactly_or_by_what_covers_it() {
    let acls = ["ab", "ab+", "a+", "*", "a"].map(|name| acl(Allow, Read, name));
    let found = |how| acls.each_ref().map(|it| u8::from(named("ab", how).matches(it)));
    assert_eq!(found(NameMatch::Exact(None)), [1, 1, 0, 0, 0]);
    assert_eq!(found(NameMatch::Exact(Some(Pattern::Prefixed))), [0, 1, 0, 0, 0]);
    assert_eq!(found(NameMatch::Covering), [1, 1, 1, 1, 0]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn index_finds_what_a_scan_finds(
        names in prop::collection::vec(r"[aéè]{1,4}\+?|\*", 0..200),
        name in "[aéè]{0,6}",
    ) {
        let acls: Acls = names.iter().map(|it| acl(Allow, Read, it)).collect();
        let mut found: Vec<_> = acls.covering(ResourceKind::Topic, &name).flatten().map(|it| &**it).collect();
        found.sort();
        let scanned: Vec<_> = acls.iter().filter(|it| named(&name, NameMatch::Covering).matches(it)).collect();
        prop_assert_eq!(found, scanned);
    }
}

#[test]
fn logged_names_are_escaped_and_cut() {
    let group = "é".repeat(10_000);
    let line = denial_line("a\nb", address("::1"), Read, Resource::group(&group)).to_string();
    assert!(line.ends_with(r#"to user "a\nb" from ::1"#) && line.len() < 400, "{line}");
}

#[test]
fn flood_of_denials_is_cut_to_a_few_lines_and_counted() {
    let (log, now) = (denial_log(), Instant::now());
    assert_eq!((0..100).filter_map(|_| log.admit("denied", now)).count(), 10);
    let next = || log.admit("denied", now + Duration::from_secs(1)).unwrap();
    assert!(next().starts_with("denied (90 earlier"));
    assert_eq!(next(), "denied");
}
