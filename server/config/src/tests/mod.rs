//! Tests through [`Settings`], as the server and `config check` use it.

mod container;
mod dropped;
mod files;
mod groups;
mod listeners;
mod live;
mod manual;
mod oauth;
mod peers;
mod providers;
mod refusals;
mod registry;
mod sasl;
mod sources;
mod tiering;
mod tls;
mod topics;

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::{ConfigError, Inputs, Settings};

fn pairs<T: FromIterator<(String, String)>>(pairs: &[(&str, &str)]) -> T {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn millis(ms: u64) -> Option<Duration> {
    Some(Duration::from_millis(ms))
}

fn load_with(file: impl AsRef<[u8]>, inputs: Inputs) -> Result<Settings, ConfigError> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("server.properties");
    std::fs::write(&path, file).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    Settings::load(&Inputs { file: Some(path), ..inputs })
}

fn load(file: impl AsRef<[u8]>) -> Settings {
    load_with(file, Inputs::default()).unwrap()
}

fn errors(file: impl AsRef<[u8]>) -> String {
    load_with(file, Inputs::default()).unwrap_err().to_string()
}

fn warnings(settings: &Settings) -> String {
    settings.findings().iter().map(|finding| format!("{finding}\n")).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
