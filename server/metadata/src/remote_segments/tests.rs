use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, FencedLeaderEpoch, InvalidRequest, PolicyViolation};
use uuid::Uuid;

use super::*;
use crate::command::{Command, Decision, Outcome};
use crate::model::{NodeId, PartitionMeta, TopicId};
use crate::state::State;

const KEY: PartitionKey = PartitionKey { topic: TopicId(Uuid::from_u128(7)), index: 0 };
const LIMIT: usize = 5;

fn meta(epoch: i32) -> PartitionMeta {
    PartitionMeta {
        leader_epoch: LeaderEpoch(epoch),
        ..PartitionMeta::new(vec![NodeId(1)], vec![NodeId(1)])
    }
}

fn state() -> State {
    let mut state = State::default();
    let topic = Topic {
        link: None,
        name: "t".into(),
        id: KEY.topic,
        configs: BTreeMap::new(),
        partitions: vec![meta(0)],
    };
    state.apply(Command::TakeOver {
        controller: NodeId(1),
        cluster_id: "c".into(),
        feature_level: Default::default(),
    });
    state.apply(Command::CreateTopics { topics: vec![topic], partition_limit: 1 });
    state
}

fn change(state: &mut State, change: RemoteChange) -> Result<(), ResponseError> {
    let command = Command::ChangeRemote { changes: vec![change], object_limit: LIMIT };
    let command = encoding::decode(&encoding::encode(&command).unwrap()).unwrap();
    let Outcome::Configs(mut results) = state.apply(command) else { panic!("another outcome") };
    assert_eq!(State::decode(&state.encode().unwrap()).unwrap(), *state);
    results.remove(0).map_err(|it| it.code)
}

fn step(state: &mut State, epoch: i32, step: Step) -> Result<(), ResponseError> {
    change(state, RemoteChange::Led { key: KEY, epoch: LeaderEpoch(epoch), step })
}

fn segment(number: u128, start: i64, end: i64) -> RemoteSegment {
    let (start, end) = (Offset(start), Offset(end));
    RemoteSegment {
        id: AttemptId { id: Uuid::from_u128(number), base: start },
        start,
        end,
        last_epoch: Some(0),
        newest_ms: 1,
        max_timestamp: 1,
        size_bytes: 100,
        index: (2, 3),
        history: (4, 5),
        is_cut: false,
    }
}

fn start(state: &mut State, epoch: i32, segment: RemoteSegment) -> Result<(), ResponseError> {
    let after = state.remote.partition(KEY).and_then(PartitionSegments::end).map(|it| it.0);
    step(state, epoch, Step::Start { id: segment.id, after })
}

fn upload(state: &mut State, segment: RemoteSegment) {
    start(state, 0, segment).unwrap();
    step(state, 0, Step::Finish(segment)).unwrap();
}

fn spans(state: &State) -> Vec<(i64, i64)> {
    let segments = state.remote.partition(KEY).into_iter().flat_map(|it| &it.segments);
    segments.map(|it| (it.start.0, it.end.0)).collect()
}

fn stages(state: &State) -> Vec<Stage> {
    state.remote.garbage().values().map(|it| it.stage.clone()).collect()
}

#[test]
fn deposed_leader_cannot_finish_and_its_attempt_becomes_garbage() {
    let (mut state, old, new) = (state(), segment(1, 0, 10), segment(2, 0, 12));
    start(&mut state, 0, old).unwrap();
    step(&mut state, 0, Step::Open { id: old.id, upload: "u".into() }).unwrap();
    state.apply(Command::Decide(Decision {
        number: 1,
        brokers: vec![],
        partitions: vec![(KEY, meta(1))],
    }));
    assert_eq!(step(&mut state, 0, Step::Finish(old)), Err(FencedLeaderEpoch));
    assert_eq!(step(&mut state, 1, Step::Finish(old)), Err(InvalidRequest));
    assert_eq!(stages(&state), []);

    start(&mut state, 1, new).unwrap();
    step(&mut state, 1, Step::Finish(new)).unwrap();
    assert_eq!((spans(&state), stages(&state)), (vec![(0, 12)], vec![Stage::Opened("u".into())]));
}

#[test]
fn upload_that_overlaps_or_was_planned_from_an_older_ledger_is_refused() {
    let mut state = state();
    upload(&mut state, segment(1, 0, 10));
    assert_eq!(start(&mut state, 0, segment(2, 9, 20)), Err(InvalidRequest));
    let stale = Step::Start { id: segment(3, 15, 20).id, after: None };
    assert_eq!(step(&mut state, 0, stale), Err(InvalidRequest));
}

#[test]
fn abort_after_a_finish_whose_answer_was_lost_keeps_the_segment() {
    let (mut state, first) = (state(), segment(1, 0, 10));
    upload(&mut state, first);
    change(&mut state, RemoteChange::Abort(KEY, first.id)).unwrap();
    assert_eq!((spans(&state), stages(&state)), (vec![(0, 10)], vec![]));
}

#[test]
fn trim_and_cut_drop_whole_objects_and_hide_parts_of_others() {
    let mut state = state();
    (0..4).for_each(|at| upload(&mut state, segment(at as u128, 10 * at, 10 * at + 10)));
    step(&mut state, 0, Step::Trim(Offset(15))).unwrap();
    step(&mut state, 0, Step::Cut { end: Offset(25), last_epoch: Some(0) }).unwrap();
    assert_eq!((spans(&state), stages(&state).len()), (vec![(15, 20), (20, 25)], 2));
    let partition = state.remote.partition(KEY).unwrap();
    assert_eq!([19, 20, 25].map(|at| partition.from(Offset(at)).count()), [2, 1, 0]);
    assert_eq!(partition.size_bytes, 200);
}

#[test]
fn trim_aborts_an_upload_of_what_it_drops() {
    let (mut state, first) = (state(), segment(1, 0, 10));
    start(&mut state, 0, first).unwrap();
    step(&mut state, 0, Step::Trim(Offset(5))).unwrap();
    assert_eq!(step(&mut state, 0, Step::Finish(first)), Err(InvalidRequest));
    assert_eq!(stages(&state), [Stage::Started]);
}

#[test]
fn objects_count_against_the_limit_until_they_are_collected() {
    let mut state = state();
    (0..5).for_each(|at| upload(&mut state, segment(at as u128, at, at + 1)));
    step(&mut state, 0, Step::Trim(Offset(1))).unwrap();
    assert_eq!(start(&mut state, 0, segment(9, 5, 6)), Err(PolicyViolation));
    change(&mut state, RemoteChange::Collected(segment(0, 0, 1).id)).unwrap();
    assert_eq!(start(&mut state, 0, segment(9, 5, 6)), Ok(()));
}

#[test]
fn deleted_topic_leaves_only_garbage_and_the_image_never_changes_for_the_ledger() {
    let mut state = state();
    let image = state.image.clone();
    upload(&mut state, segment(1, 0, 10));
    start(&mut state, 0, segment(2, 10, 20)).unwrap();
    assert_eq!(state.image, image);
    state.apply(Command::DeleteTopics { ids: vec![KEY.topic] });
    assert_eq!((spans(&state), stages(&state)), (vec![], vec![Stage::Finished, Stage::Started]));
    let key = &state.remote.garbage()[&segment(2, 10, 20).id].key;
    assert_eq!(
        key,
        "c/t-AAAAAAAAAAAAAAAAAAAABw/0/00000000000000000010-AAAAAAAAAAAAAAAAAAAAAg.segment"
    );
}

#[test]
fn stored_form_stays_readable() {
    let key = r#"{"topic":"AAAAAAAAAAAAAAAAAAAABw","index":0}"#;
    let id = r#"{"id":"AAAAAAAAAAAAAAAAAAAAAQ","base":0}"#;
    let rest = r#""start":0,"end":10,"last_epoch":0,"newest_ms":1,"max_timestamp":1,"size_bytes":100,"index":[2,3],"history":[4,5]"#;
    let stored =
        format!("\x01{{\"shelves\":[[{key},[{{\"id\":{id},{rest}}}],null]],\"garbage\":[]}}");
    let mut state = state();
    upload(&mut state, segment(1, 0, 10));
    assert_eq!(RemoteSegments::decode(stored.as_bytes()).unwrap(), state.remote);
}
