//! Power cuts, a write that fails, and a disk that fills.

use kafka_protocol::ResponseError::KafkaStorageError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::http::{LISTENER, Metrics};
use tailrace_kit::{Backend, Client, Server, Tmpfs, eventually, on_both_backends, serve};
use tailrace_server::Broker;
use tempfile::TempDir;

use super::{Written, await_journal, journal_appends, log_command};
use crate::metrics::commit;

on_both_backends!(
    power_cut_loses_no_record_or_offset_whatever_the_flush_keys_say,
    failed_journal_write_takes_the_directory_offline,
    full_disk_keeps_all_that_it_acknowledged_through_a_crash,
);

/// A broker's directory on a disk that can lose power.
struct Machine {
    backend: Backend,
    disk: FaultyDisk,
    directory: TempDir,
}

impl Machine {
    fn new(backend: Backend) -> Machine {
        let (disk, directory) = (FaultyDisk::new(1), tempfile::tempdir().unwrap());
        disk.simulated().create_dir(directory.path()).unwrap();
        Machine { backend, disk, directory }
    }

    fn start(&self) -> (Broker, Client) {
        let builder = Broker::builder().data_dir(self.directory.path()).listen("127.0.0.1:0");
        let builder = builder
            .set("tailrace.io.backend", self.backend.name())
            .set(LISTENER.0, LISTENER.1)
            .set("offsets.topic.num.partitions", 1)
            .set("log.flush.interval.messages", 1_000_000);
        let broker = builder.faulty_disk(self.disk.clone()).start().unwrap();
        let client = Client::connect(&broker.bootstrap_servers());
        (broker, client)
    }

    fn cut_power(&self, broker: Broker) {
        self.disk.set_faults(Faults { stop_after_calls: Some(0), ..Faults::default() });
        broker.shutdown().expect_err("nothing can be synced");
        self.disk.power_cut();
        self.disk.set_faults(Faults::default());
    }
}

fn power_cut_loses_no_record_or_offset_whatever_the_flush_keys_say(backend: Backend) {
    let machine = Machine::new(backend);
    let (mut broker, mut client) = machine.start();
    let mut written = Written::new(&mut client, &[("flush.ms", "3600000")]);
    for offset in 1..=3 {
        written.append_to_journals(&mut client, broker.http_address().unwrap());
        commit(&mut client, "readers", &written.topic, &[(0, offset)]);
        machine.cut_power(broker);

        (broker, client) = machine.start();
        written.assert_kept(&mut client);
        let topic = OffsetFetchRequestTopic::default()
            .with_name(written.topic.name.clone())
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId("readers".into()))
            .with_topics(Some(vec![topic]));
        let fetched = eventually("the coordinator has loaded", || {
            Some(client.call_version(&request, 7)).filter(|it| it.error_code == 0)
        });
        assert_eq!(fetched.topics[0].partitions[0].committed_offset, offset);
    }
}

fn failed_journal_write_takes_the_directory_offline(backend: Backend) {
    let machine = Machine::new(backend);
    let (broker, mut client) = machine.start();
    let (mut written, http) = (Written::new(&mut client, &[]), broker.http_address().unwrap());
    written.append_to_journals(&mut client, http);
    eventually("the segments have caught up", || {
        (Metrics::scrape(http).sum("tailrace_journal_unwritten_bytes", &[]) == 0.0).then_some(())
    });

    // A write to a segment that failed like this would leave the directory in service.
    machine.disk.set_faults(Faults { no_space: 1.0, ..Faults::default() });
    assert_eq!(client.produce(&written.topic, 0, batch(&["failed"])), Err(KafkaStorageError));
    machine.disk.set_faults(Faults::default());
    assert_eq!(client.produce(&written.topic, 1, batch(&["refused"])), Err(KafkaStorageError));
    assert_eq!(Metrics::scrape(http).sum("tailrace_log_dir_online", &[]), 0.0);
    let error = broker.shutdown().unwrap_err().to_string();
    assert!(error.contains("tailrace.journal."), "{error}");

    let (_broker, mut client) = machine.start();
    // A write that fails may have been stored all the same.
    let mut found = client.read_all(&written.topic, 0);
    found.pop_if(|last| last == "failed");
    assert_eq!([found, client.read_all(&written.topic, 1)], written.values);
}

fn full_disk_keeps_all_that_it_acknowledged_through_a_crash(backend: Backend) {
    const BATCH_BYTES: usize = 30_000;
    const JOURNAL_BYTES: f64 = (1 << 20) as f64;
    let Some(volume) = Tmpfs::mount(24 << 20) else { return };
    let dir = volume.path().join("data");
    let start = || Server::spawn(&mut serve(&dir, backend));
    let mut server = start();
    let (mut client, http) = (server.client(), server.http_address());
    let (topic, large) = (client.create_topic(1, &[]), of_size(BATCH_BYTES));
    await_journal(http, || _ = client.produce(&topic, 0, large.clone()).unwrap());
    let mut end = client.end_offset(&topic, 0);
    let refusal = loop {
        match client.produce(&topic, 0, large.clone()) {
            Ok(offset) => end = offset + 1,
            Err(code) => break code,
        }
    };
    assert_eq!(refusal, KafkaStorageError);
    // The journal has gone round, within the least that a shard gets.
    assert!(journal_appends(http) * BATCH_BYTES as f64 > 2.0 * JOURNAL_BYTES);
    assert!(Metrics::scrape(http).sum("tailrace_journal_size_bytes", &[]) <= JOURNAL_BYTES);
    server.kill();
    let mut stranger = std::fs::File::create(volume.path().join("stranger")).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut stranger).unwrap_err();

    let mut server = start();
    assert_eq!(server.client().end_offset(&topic, 0), end);
    server.stop();
    let ran = log_command(&["verify"], &dir);
    assert!(ran.code == 0 && ran.stdout.contains(&format!(" {end} records")), "{ran:?}");
}
