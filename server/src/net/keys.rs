//! Tries the listeners' key stores, without binding a port.

use tailrace_config::Settings;
use tailrace_protocol::tls::Acceptor;

/// A line for each listener whose key store or trust store would stop the start. It blocks.
pub fn unusable_keys(settings: &Settings) -> Vec<String> {
    let listeners = settings.broker().listeners.iter();
    listeners.filter_map(|it| Acceptor::load(&it.name, it.tls.as_ref()?).err()).collect()
}
