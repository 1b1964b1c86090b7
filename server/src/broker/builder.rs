//! Collects what a broker starts with.

use std::path::PathBuf;
use std::sync::Arc;

use tailrace_config::{Inputs, Settings};
use tailrace_runtime::Filesystem;

use super::Broker;
use super::error::Error;
use super::run::Options;

/// Collects a broker's settings. It reads no `KAFKA_*` environment variables, unless it is
/// [`dedicated`](BrokerBuilder::dedicated).
#[derive(Clone, Default)]
pub struct BrokerBuilder {
    inputs: Inputs,
    is_dedicated: bool,
    faulty_disk: Option<Arc<dyn Filesystem>>,
}

impl BrokerBuilder {
    /// Where the data is kept. The default is `./tailrace-data`. It is made if it is missing.
    #[must_use]
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> BrokerBuilder {
        self.inputs.data_dir = Some(dir.into());
        self
    }

    /// The `HOST:PORT` to serve clients on. The default is `127.0.0.1:9092`. Port 0 picks a free one.
    #[must_use]
    pub fn listen(mut self, address: impl Into<String>) -> BrokerBuilder {
        self.inputs.listen = Some(address.into());
        self
    }

    /// Reads settings from a `server.properties` file. The other methods override it.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> BrokerBuilder {
        self.inputs.file = Some(path.into());
        self
    }

    /// Sets one setting, by its name in `server.properties`. Shards are pinned only if
    /// `tailrace.cores` is set.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> BrokerBuilder {
        self.inputs.overrides.push((key.into(), value.to_string()));
        self
    }

    /// For a broker that has the process to itself, as under `tailrace serve`. It reads the `KAFKA_*`
    /// variables, pins its shards, and serves HTTP on the default port.
    #[must_use]
    pub fn dedicated(mut self) -> BrokerBuilder {
        self.inputs.env = Inputs::process_env();
        self.is_dedicated = true;
        self
    }

    /// Keeps the partitions on a simulated disk, which a test can fill, stall or fail. The metadata
    /// stays on the real one. `Filesystem` is from `tailrace-runtime`, and changes between releases.
    #[cfg(feature = "faulty-disk")]
    #[must_use]
    pub fn faulty_disk(mut self, disk: impl Filesystem + 'static) -> BrokerBuilder {
        self.faulty_disk = Some(Arc::new(disk));
        self
    }

    /// Recovers the data and starts serving. It blocks until clients can produce.
    ///
    /// In a cluster that takes a quorum, so start the voters at the same time, from several threads.
    /// It fails if there is none within `initial.broker.registration.timeout.ms`.
    pub fn start(self) -> Result<Broker, Error> {
        self.start_unless(|| false)?.ok_or_else(|| Error::new("the broker stopped while starting"))
    }

    /// Like [`start`](BrokerBuilder::start), but asks `is_cancelled` every 50 ms. If that says yes
    /// first, a wait for the quorum ends, or a recovery finishes; the broker then stops cleanly, and
    /// the result is `None`.
    pub fn start_unless(self, is_cancelled: impl FnMut() -> bool) -> Result<Option<Broker>, Error> {
        let BrokerBuilder { inputs, is_dedicated, faulty_disk } = self;
        let settings = Arc::new(Settings::load(&inputs).map_err(Error::new)?);
        Broker::launch(Options { settings, is_dedicated, faulty_disk }, is_cancelled)
    }
}
