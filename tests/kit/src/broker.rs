//! The broker behind a protocol test: an embedded one, or the one at `TAILRACE_TEST_BOOTSTRAP`.

use std::path::{Path, PathBuf};

use tailrace_faulty_disk::FaultyDisk;
use tailrace_server::Broker;
use tempfile::TempDir;

use crate::backend::Backend;
use crate::client::Client;
use crate::http::Metrics;
use crate::requests::Topic;
use crate::wait::eventually;

/// A broker for one test. An embedded one is shut down, and must do so cleanly, on drop.
pub struct TestBroker {
    address: String,
    embedded: Option<(Broker, TempDir)>,
}

impl TestBroker {
    /// A broker with default settings. It may be Apache Kafka and may hold other tests' topics.
    pub fn any(backend: Backend) -> TestBroker {
        match std::env::var("TAILRACE_TEST_BOOTSTRAP") {
            Ok(address) => TestBroker { address, embedded: None },
            Err(_) => TestBroker::embedded(backend, &[]),
        }
    }

    /// [`TestBroker::any`], with a client and a new topic.
    pub fn with_topic(backend: Backend, partitions: i32) -> (TestBroker, Client, Topic) {
        let broker = TestBroker::any(backend);
        let mut client = broker.client();
        let topic = client.create_topic(partitions, &[]);
        (broker, client, topic)
    }

    /// A new, empty Tailrace broker.
    pub fn embedded(backend: Backend, settings: &[(&str, &str)]) -> TestBroker {
        // Beside the test binary, because /tmp may be a tmpfs, whose pages cannot be evicted.
        let beside = std::env::current_exe().unwrap().with_file_name("");
        TestBroker::start(
            TempDir::with_prefix_in("broker-", beside).unwrap(),
            backend,
            settings,
            None,
        )
    }

    /// A new broker whose partitions are on `disk`, which has no page cache.
    pub fn on_faulty_disk(
        backend: Backend,
        settings: &[(&str, &str)],
        disk: &FaultyDisk,
    ) -> TestBroker {
        let directory = TempDir::new().unwrap();
        disk.simulated().create_dir(directory.path()).unwrap();
        TestBroker::start(directory, backend, settings, Some(disk.clone()))
    }

    /// Shuts an embedded broker down, and starts one with default settings on its data.
    pub fn restart(self, backend: Backend) -> TestBroker {
        self.restart_with(backend, &[])
    }

    /// The same, with these settings.
    pub fn restart_with(mut self, backend: Backend, settings: &[(&str, &str)]) -> TestBroker {
        let (broker, directory) = self.embedded.take().expect("an embedded broker");
        broker.shutdown().unwrap();
        TestBroker::start(directory, backend, settings, None)
    }

    fn start(
        directory: TempDir,
        backend: Backend,
        settings: &[(&str, &str)],
        disk: Option<FaultyDisk>,
    ) -> TestBroker {
        let mut builder =
            Broker::builder().data_dir(directory.path()).set("tailrace.io.backend", backend.name());
        if settings.iter().all(|&(key, _)| key != "listeners") {
            builder = builder.listen("127.0.0.1:0");
        }
        for &(key, value) in settings {
            builder = builder.set(key, value);
        }
        if let Some(disk) = disk {
            builder = builder.faulty_disk(disk);
        }
        let broker = builder.start().unwrap();
        TestBroker { address: broker.bootstrap_servers(), embedded: Some((broker, directory)) }
    }

    /// `HOST:PORT`
    pub fn address(&self) -> &str {
        &self.address
    }

    /// `HOST:PORT` of one of the embedded broker's `listeners`.
    pub fn listener(&self, name: &str) -> String {
        self.inner().listener_address(name).expect("a listener of that name").to_string()
    }

    /// A new connection.
    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    /// The metrics of an embedded broker that was given [`crate::http::LISTENER`].
    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(self.inner().http_address().expect("an HTTP listener"))
    }

    /// Waits until the segments of such a broker have all that its journals hold.
    pub fn await_written(&self) {
        eventually("the segments have caught up", || {
            (self.metrics().sum("tailrace_journal_unwritten_bytes", &[]) == 0.0).then_some(())
        });
    }

    /// The embedded broker.
    pub fn inner(&self) -> &Broker {
        &self.embedded.as_ref().expect("an embedded broker").0
    }

    /// The embedded broker's data directory.
    pub fn data_dir(&self) -> &Path {
        self.embedded.as_ref().expect("an embedded broker").1.path()
    }

    /// Where the embedded broker keeps a partition.
    pub fn partition_dir(&self, topic: &Topic, partition: i32) -> PathBuf {
        topic.directory(self.data_dir(), partition)
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if let Some((broker, _directory)) = self.embedded.take() {
            let stopped = broker.shutdown();
            if !std::thread::panicking() {
                stopped.unwrap();
            }
        }
    }
}
