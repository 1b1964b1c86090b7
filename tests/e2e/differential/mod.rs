//! Sends the same requests to Apache Kafka and to Tailrace, and compares the answers.
//!
//! The comparisons are ignored unless asked for, and then need a Kafka at `TAILRACE_TEST_KAFKA`.
//! `tests/interop/run -k differential` sees to both. The script with ACLs on needs a Kafka of its
//! own, and runs as `acls::answers_are_kafkas`.

mod acls;
mod admin;
mod answer;
mod compare;
mod configs;
mod consumers;
mod control;
mod endings;
mod groups;
mod intended;
mod manual;
mod offsets;
mod quotas;
mod records;
mod sasl;
mod shares;
mod side;
mod transactions;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use kafka_protocol::messages::ApiVersionsRequest;
use side::{Side, Transcript};
use tailrace_kit::{Backend, TestBroker};

macro_rules! scripts {
    ($($module:ident::$script:ident),+ $(,)?) => {
        const SCRIPTS: &[(&str, fn(&mut Side))] = &[$((stringify!($script), $module::$script)),+];
        $(
            #[test]
            #[ignore = "needs Apache Kafka at TAILRACE_TEST_KAFKA"]
            fn $script() {
                answers_agree(stringify!($script), $module::$script);
            }
        )+
    };
}

scripts!(
    acls::no_authorizer,
    admin::cluster,
    admin::topics,
    admin::partitions,
    configs::topic_settings,
    configs::broker_settings,
    configs::group_settings,
    consumers::consumer_refusals,
    consumers::consumer_rebalancing,
    consumers::consumer_instances,
    consumers::consumer_expressions,
    consumers::consumer_offsets,
    consumers::consumer_migration,
    control::elections,
    control::reassignments,
    control::members,
    endings::transaction_beginnings,
    endings::transaction_endings,
    groups::coordinators,
    groups::joining,
    groups::rebalancing,
    groups::static_members,
    offsets::commits,
    offsets::deletions,
    offsets::offsets_by_id,
    quotas::client_quotas,
    records::producing,
    records::reading,
    records::sessions,
    records::trimming,
    sasl::credentials,
    shares::share_deliveries,
    shares::share_members,
    shares::share_offsets,
    shares::share_sessions,
    shares::share_states,
    transactions::transaction_listings,
    transactions::transaction_offsets,
    transactions::transaction_partitions,
    transactions::transaction_reads,
    transactions::transaction_writes,
);

const WITH_ACLS: &str = "with_authorizer";

fn play(address: &str, prefix: &str, script: impl Fn(&mut Side)) -> Transcript {
    let mut side = Side::new(address, prefix);
    script(&mut side);
    side.finish()
}

fn play_on_tailrace(prefix: &str, script: fn(&mut Side)) -> Transcript {
    // As tests/kafka/start and the interop suite set up Kafka.
    let settings = [
        ("group.initial.rebalance.delay.ms", "0"),
        ("offsets.topic.num.partitions", "1"),
        ("share.coordinator.state.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
    ];
    let broker = TestBroker::embedded(Backend::Epoll, &settings);
    play(broker.address(), prefix, script)
}

fn answers_agree(name: &str, script: fn(&mut Side)) {
    // Scripts change broker settings, so they take turns.
    static KAFKA: Mutex<()> = Mutex::new(());
    let address = std::env::var("TAILRACE_TEST_KAFKA").expect("TAILRACE_TEST_KAFKA is not set");
    let prefix = format!("d{:08x}-", fastrand::u32(..));
    let kafka = {
        let _turn = KAFKA.lock().unwrap_or_else(PoisonError::into_inner);
        play(&address, &prefix, script)
    };
    assert_alike(name, &kafka, &play_on_tailrace(&prefix, script));
}

/// The variable holds the address of a plaintext listener, a comma, and that of a SASL one.
pub fn answers_agree_with_acls() {
    let addresses = std::env::var("TAILRACE_TEST_KAFKA_WITH_ACLS")
        .expect("TAILRACE_TEST_KAFKA_WITH_ACLS is not set");
    let prefix = format!("d{:08x}-", fastrand::u32(..));
    let play_at = |(plain, sasl): (&str, &str)| {
        play(plain, &prefix, |side| acls::with_authorizer(side, sasl))
    };
    let kafka = play_at(addresses.split_once(',').expect("two addresses"));
    let broker = TestBroker::embedded(Backend::Epoll, &crate::acls::rig::SETTINGS);
    let ours = play_at((&broker.listener("PLAINTEXT"), &broker.listener("SASL_PLAINTEXT")));
    assert_alike(WITH_ACLS, &kafka, &ours);
}

fn assert_alike(name: &str, kafka: &Transcript, ours: &Transcript) {
    let declared: Vec<_> = intended::ALL.iter().filter(|each| each.script == name).collect();
    let faults = compare::faults(&kafka.fields, &ours.fields, &declared);
    assert!(faults.is_empty(), "of {} fields:\n{}", kafka.fields.len(), faults.join("\n"));
}

#[test]
fn scripts_send_every_version_of_every_advertised_api() {
    let sent: BTreeSet<_> =
        SCRIPTS.iter().flat_map(|&(_, script)| play_on_tailrace("own-", script).sent).collect();
    let broker = TestBroker::embedded(Backend::Epoll, &[]);
    let apis = broker.client().call_version(&ApiVersionsRequest::default(), 0).api_keys;
    let unsent: Vec<_> = apis
        .iter()
        .flat_map(|api| (api.min_version..=api.max_version).map(|version| (api.api_key, version)))
        .filter(|pair| !sent.contains(pair))
        .collect();
    // Neither broker serves these, which `api_versions` tests.
    assert_eq!(unsent, [(0, 0), (0, 1), (0, 2)]);
}

#[test]
fn every_intended_difference_belongs_to_a_script() {
    for each in intended::ALL {
        let mut names = SCRIPTS.iter().map(|&(name, _)| name).chain([WITH_ACLS]);
        assert!(names.any(|name| name == each.script), "{each:?}");
    }
}
