//! Scripts that ask a transaction's coordinator to begin or end, in every state that lasts.

use kafka_protocol::messages::*;
use tailrace_kit::{Topic, eventually};

use super::side::Side;
use crate::transactions::calls::*;

/// The same on both brokers, but for its producer id.
pub fn producer(side: &mut Side, name: &str, protocol: Protocol) -> Producer {
    named(side, name, protocol).successor(&mut side.client)
}

pub fn named(side: &Side, name: &str, protocol: Protocol) -> Producer {
    Producer { name: TransactionalId(side.name(name).0), ..Producer::new(protocol) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Past {
    Empty,
    Ongoing,
    Committed,
    Aborted,
    /// It has asked for a new epoch, with a transaction open.
    Renewed,
    /// Another process has taken its id, with a transaction open.
    Replaced,
    TimedOut,
}

/// A producer with this past, in the epoch that it had before.
fn after(side: &mut Side, topic: &Topic, label: &str, protocol: Protocol, past: Past) -> Producer {
    let mut first = named(side, label, protocol);
    let client = &mut side.client;
    if past == Past::TimedOut {
        first.timeout_ms = 1;
    }
    // Epoch 1, so that there is an earlier one.
    let mut producer = first.successor(client).successor(client);
    let before = producer.clone();
    if past != Past::Empty {
        producer.add(client, topic, 0).unwrap();
        let written = producer.produce(client, topic, 0, "a");
        assert!(written.is_ok() || past == Past::TimedOut);
    }
    match past {
        Past::Committed => producer.finish(client, COMMIT),
        Past::Aborted => producer.finish(client, ABORT),
        Past::Renewed => drop(producer.init(client)),
        Past::Replaced => drop(producer.successor(client)),
        Past::Empty | Past::Ongoing | Past::TimedOut => {}
    }
    before
}

type Act = fn(&mut Producer, &mut Side) -> String;

/// Does each act to a producer of its own with each past, in three epochs, and notes what came of it.
fn in_every_state(side: &mut Side, acts: &[(&str, Act)]) {
    use Past::*;
    await_coordinator(&mut side.client);
    let (topic, mut cases) = (side.topic("written", 1, &[]), Vec::new());
    // Kafka looks for timeouts every ten seconds, so all of them start first.
    for past in [TimedOut, Empty, Ongoing, Committed, Aborted, Renewed, Replaced] {
        for (protocol, step) in PROTOCOLS.into_iter().flat_map(|it| [(it, -1), (it, 0), (it, 1)]) {
            for &(name, act) in acts {
                let label = format!("{name} when {past:?} at {step:+}");
                let producer =
                    after(side, &topic, &format!("{label} {protocol:?}"), protocol, past);
                cases.push((label, past, producer.in_epoch(producer.epoch + step), act));
            }
        }
    }
    for (label, past, mut producer, act) in cases.into_iter().rev() {
        if past == TimedOut {
            producer.await_state(&mut side.client, "CompleteAbort");
        }
        let (id, answer) = (producer.id, act(&mut producer, side));
        let settled = eventually("the markers are written", || {
            let described = producer.describe(&mut side.client).unwrap();
            (!described.transaction_state.starts_with("Prepare")).then_some(described)
        });
        assert_eq!((producer.id, settled.producer_id.0), (id, id), "{label}");
        let result =
            format!("{answer}, then {} in {}", settled.transaction_state, settled.producer_epoch);
        side.note(&label, producer.protocol.version(), result);
    }
}

fn end(producer: &mut Producer, side: &mut Side, is_commit: bool) -> String {
    let outcome = producer.end(&mut side.client, is_commit);
    format!("{:?}", outcome.map(|()| producer.epoch))
}

pub fn transaction_endings(side: &mut Side) {
    in_every_state(
        side,
        &[("commit", |it, side| end(it, side, COMMIT)), ("abort", |it, side| end(it, side, ABORT))],
    );
    let topic = side.topic("ended", 1, &[]);
    for version in side.versions::<EndTxnRequest>() {
        let mut producer = producer(side, &format!("ends {version}"), Protocol::V1);
        producer.write(&mut side.client, &topic, 0, "a");
        let unknown =
            Producer { name: TransactionalId(side.name("unknown").0), ..producer.clone() };
        let nameless = Producer { name: TransactionalId::default(), ..producer.clone() };
        for (label, who) in [
            ("unknown", unknown),
            ("nameless", nameless),
            ("impostor", producer.impostor()),
            ("later epoch", producer.in_epoch(5)),
            ("good", producer),
        ] {
            side.ask_in(label, version, &who.end_request(COMMIT));
        }
    }
}

pub fn transaction_beginnings(side: &mut Side) {
    in_every_state(
        side,
        &[("init", |it, side| format!("{:?}", it.init(&mut side.client).map(|()| it.epoch)))],
    );
    for version in side.versions::<InitProducerIdRequest>() {
        let new = named(side, &format!("begins {version}"), Protocol::V2);
        for timeout_ms in [-1, 0, 900_001] {
            side.ask_in(
                &format!("timeout {timeout_ms}"),
                version,
                &new.init_request().with_transaction_timeout_ms(timeout_ms),
            );
        }
        side.ask_in("new", version, &new.init_request());
        let id = side.ask_in("again", version, &new.init_request()).unwrap().producer_id.0;
        if version >= 3 {
            let known = Producer { id, epoch: 1, ..new.clone() };
            side.ask_in("impostor", version, &known.impostor().init_request());
            side.ask_in("stale", version, &known.in_epoch(0).init_request());
            side.ask_in("no epoch", version, &known.in_epoch(-1).init_request());
            side.ask_in("goes on", version, &known.init_request());
            side.ask_in("goes on again", version, &known.init_request());
            let forgotten = Producer {
                id,
                epoch: 7,
                ..named(side, &format!("forgotten {version}"), Protocol::V2)
            };
            side.ask_in("forgotten", version, &forgotten.init_request());
            side.ask_in("forgotten again", version, &forgotten.init_request());
        }
    }
}
