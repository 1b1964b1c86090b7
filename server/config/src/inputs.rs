//! Gathers `key=value` entries from the file, the environment and the flags, unchecked.

use std::path::{Path, PathBuf};

use super::finding::Report;
use super::keys::{ADVERTISED_LISTENERS, LISTENERS, LOG_DIRS};
use super::layers::{Entry, Layers, Origin, Source};
use super::registry::Key;
use super::{container, environment, properties};

/// Far above any real file, even one with certificates inline.
const FILE_BYTES_MAX: u64 = 4 << 20;
/// Several times as many keys as exist. Each unknown one costs a search for its nearest name.
const FILE_ENTRIES_MAX: usize = 2000;

/// Everything that settings are read from, lowest precedence first.
#[derive(Default, Clone)]
pub struct Inputs {
    /// A `server.properties` file.
    pub file: Option<PathBuf>,
    /// Environment variables. Those that are not settings are skipped.
    pub env: Vec<(String, String)>,
    /// Keys and values from `--override`. The last one for a key wins.
    pub overrides: Vec<(String, String)>,
    /// Replaces `log.dirs`.
    pub data_dir: Option<PathBuf>,
    /// `HOST:PORT`. Replaces the client listeners, and the addresses that the file advertises.
    pub listen: Option<String>,
}

impl Inputs {
    /// This process's `KAFKA_*` variables, for [`env`](Self::env). Unlike `std::env::vars`, it does
    /// not panic when some variable is not UTF-8.
    pub fn process_env() -> Vec<(String, String)> {
        std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .filter(|(name, _): &(String, String)| name.starts_with("KAFKA_"))
            .collect()
    }

    /// Lowest precedence first. `data_dir` and `listen` are not entries: a path need not be text,
    /// and an address says less than `listeners` does.
    pub(super) fn entries(&self, report: &mut Report) -> Vec<Entry> {
        let mut entries = self.file.as_ref().map_or_else(Vec::new, |path| from_file(path, report));
        for (variable, value) in self.env.iter().filter(|(it, _)| !container::is_convention(it)) {
            if let Some(key) = environment::key_of(variable, value) {
                let origin = Origin::Variable(variable.clone());
                if value.contains(char::REPLACEMENT_CHARACTER) {
                    report.error(&origin, "this holds bytes that are not UTF-8".to_owned());
                    continue;
                }
                entries.push(Entry { key, value: properties::trim(value).to_owned(), origin });
            }
        }
        entries.extend(container::entries(&self.env, report));
        entries.extend(self.overrides.iter().map(|(key, value)| Entry {
            key: properties::trim(key).to_owned(),
            value: properties::trim(value).to_owned(),
            origin: Origin::Flag("--override"),
        }));
        entries
    }

    /// Adds `data_dir` and `listen` to checked layers, so that listings show what is in force.
    pub(super) fn record_flags(&self, layers: &mut Layers) {
        let flag = |name, key: Key<String>, value| Entry {
            key: key.to_string(),
            value,
            origin: Origin::Flag(name),
        };
        if let Some(dir) = &self.data_dir {
            layers.entries.push(flag("--data-dir", LOG_DIRS, dir.display().to_string()));
        }
        if let Some(address) = &self.listen {
            layers
                .entries
                .retain(|it| !it.is(ADVERTISED_LISTENERS) || it.origin.source() != Source::File);
            layers.entries.push(flag("--listen", LISTENERS, format!("PLAINTEXT://{address}")));
        }
    }
}

fn from_file(path: &Path, report: &mut Report) -> Vec<Entry> {
    let at = |line| Origin::File { path: path.to_owned(), line };
    let text = read(path).unwrap_or_else(|why| {
        report.error(&at(None), why);
        String::new()
    });
    let mut entries = Vec::new();
    let properties = properties::parse(&text);
    if properties.len() > FILE_ENTRIES_MAX {
        report.error(&at(None), format!("a settings file has at most {FILE_ENTRIES_MAX} entries"));
        return entries;
    }
    for property in properties {
        let origin = at(Some(property.line));
        match property.pair {
            Ok((key, value)) => entries.push(Entry { key, value, origin }),
            Err(why) => report.error(&origin, why.to_owned()),
        }
    }
    entries
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = properties::read(path, FILE_BYTES_MAX)
        .map_err(|error| format!("cannot read the settings file: {error}"))?
        .ok_or_else(|| format!("a settings file is at most {} MiB", FILE_BYTES_MAX >> 20))?;
    properties::decode(&bytes).map_err(str::to_owned)
}
