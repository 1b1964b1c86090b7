//! Broker values that are set through the admin API, as layers above those read at start-up.

use std::collections::BTreeMap;

use super::finding::{Finding, Origin, Source};
use super::layers::{Entry, Layers, scaled};
use super::registry;

/// Replaces the dynamic layers. A value that does not pass its checks is skipped.
pub(super) fn layered(
    layers: &Layers,
    cluster_wide: &BTreeMap<String, String>,
    this_broker: &BTreeMap<String, String>,
) -> Layers {
    let mut entries = at_start_up(layers).0;
    for (values, origin) in
        [(cluster_wide, Origin::DynamicCluster), (this_broker, Origin::DynamicBroker)]
    {
        entries.extend(values.iter().filter_map(|(key, value)| {
            let value = registry::broker_key(key)?.0.parse_given(key, value.trim()).ok()?;
            Some(Entry { key: key.clone(), value, origin: origin.clone() })
        }));
    }
    Layers(entries)
}

fn at_start_up(layers: &Layers) -> Layers {
    Layers(layers.0.iter().filter(|it| it.origin.source() <= Source::Flag).cloned().collect())
}

/// A finding for each value from start-up that a different dynamic one hides.
pub(super) fn hidden(layers: &Layers) -> Vec<Finding> {
    let below = at_start_up(layers);
    let dynamic = layers.0.iter().filter(|entry| entry.origin.source() > Source::Flag);
    let hides = |entry: &Entry| {
        let setting = registry::get(&entry.key);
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
        let differs = scaled(registry::get(&hidden.key), &hidden.value) != entry.value;
        differs.then(|| Finding::new(&hidden.origin, message))
    };
    dynamic.filter_map(hides).collect()
}
