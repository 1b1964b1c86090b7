//! Broker values that are set through the admin API, as layers above those read at start-up.

use super::finding::Finding;
use super::layers::{Entry, Layers, Origin, Source};
use super::topic::Overrides;
use super::{Settings, registry};

/// `layers` with `values` as the whole of one layer. A value that fails its checks is skipped.
pub(super) fn replaced(layers: &Layers, origin: Origin, values: &Overrides) -> Layers {
    let mut layers = layers.clone();
    layers.entries.retain(|entry| entry.origin != origin);
    layers.entries.extend(values.iter().filter_map(|(key, value)| {
        let value = registry::broker_key(key)?.parse_given(key, value.trim()).ok()?;
        Some(Entry { key: key.clone(), value, origin: origin.clone() })
    }));
    layers.entries.sort_by_key(|entry| entry.origin.source());
    layers
}

impl Settings {
    /// These settings under the values that were set through the admin API, which replace any
    /// earlier such values. They do not reach [`broker`](Self::broker).
    pub fn with_dynamic(&self, cluster_wide: &Overrides, this_broker: &Overrides) -> Settings {
        let layers = replaced(&self.layers, Origin::DynamicCluster, cluster_wide);
        let layers = replaced(&layers, Origin::DynamicBroker, this_broker);
        Settings { layers, ..self.clone() }
    }

    /// A line for each value of the file, environment or flags that a different dynamic one hides.
    pub fn hidden_values(&self) -> Vec<String> {
        let layers = &self.layers;
        let below = layers.up_to(Source::Flag);
        let dynamic = layers.entries.iter().filter(|entry| entry.origin.source() > Source::Flag);
        let hides = |entry: &Entry| {
            let setting = registry::broker_key(&entry.key)?;
            layers.winner(setting).filter(|winner| std::ptr::eq(*winner, entry))?;
            let hidden = below.winner(setting)?;
            let message = format!(
                "{}={} is hidden by the {} {}={}; delete that one to use this one",
                hidden.key,
                setting.shown(&hidden.value),
                entry.origin,
                entry.key,
                setting.shown(&entry.value),
            );
            let differs = below.resolve(setting).0.as_ref() != Some(&entry.value);
            differs.then(|| Finding::new(&hidden.origin, message).to_string())
        };
        dynamic.filter_map(hides).collect()
    }
}
