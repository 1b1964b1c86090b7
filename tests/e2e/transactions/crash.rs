//! Transactions across `kill -9`.

use kafka_protocol::ResponseError::{InvalidProducerEpoch, UnstableOffsetCommit};
use kafka_protocol::messages::GroupId;
use tailrace_kit::{Backend, Server, on_both_backends, serve};

use super::calls::*;
use super::reader::*;
use crate::groups::calls::Group;

on_both_backends!(kill_keeps_each_transaction_open_aborted_or_committed);

fn kill_keeps_each_transaction_open_aborted_or_committed(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let start = || {
        let few = [
            "--override=offsets.topic.num.partitions=1",
            "--override=transaction.state.log.num.partitions=1",
        ];
        Server::spawn(serve(directory.path(), backend).args(few))
    };
    let mut server = start();
    let client = &mut server.client();
    let (topic, group) =
        (client.create_topic(1, &[]), Group::over(server.client(), &GroupId("g".into())).id);
    let [mut ended, mut resumed, mut abandoned] =
        [Protocol::V2, Protocol::V1, Protocol::V2].map(|it| Producer::start(client, it));
    ended.write(client, &topic, 0, "aborted");
    ended.finish(client, ABORT);
    ended.write(client, &topic, 0, "committed");
    resumed.write(client, &topic, 0, "resumed");
    resumed.stage(client, &group, &topic, 7);
    abandoned.write(client, &topic, 0, "abandoned");
    // Its marker may not be written yet.
    ended.end(client, COMMIT).unwrap();
    server.kill();

    server = start();
    let client = &mut server.client();
    ended.await_state(client, "CompleteCommit");
    await_stable(client, &topic, 3);
    assert_eq!(committed(client, &topic, 0, 0), ["committed"]);
    assert_eq!(position(client, &group, &topic, true), Err(UnstableOffsetCommit));
    resumed.produce(client, &topic, 0, "resumed again").unwrap();
    resumed.finish(client, COMMIT);
    await_stable(client, &topic, 4);
    abandoned.successor(client);
    server.kill();

    server = start();
    let client = &mut server.client();
    assert_eq!(abandoned.produce(client, &topic, 0, "zombie"), Err(InvalidProducerEpoch));
    assert_eq!(aborts(&fetch(client, &topic, 0, 0)), [(ended.id, 0), (abandoned.id, 4)]);
    assert_eq!(committed(client, &topic, 0, 0), ["committed", "resumed", "resumed again"]);
    assert_eq!(position(client, &group, &topic, true), Ok(7));
}
