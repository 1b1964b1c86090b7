//! Refuses settings that describe a cluster. Run alone, each of its nodes would accept writes as a
//! cluster of its own, with none of the replication that was asked for.

use super::finding::Report;
use super::layers::Layers;
use super::setting::items;

const ALONE: &str = "this version runs as one node that is both broker and controller";

/// Whether the settings name no other node.
pub(super) fn is_alone(layers: &Layers) -> bool {
    let lists = ["controller.quorum.voters", "controller.quorum.bootstrap.servers"];
    lists.iter().filter_map(|key| layers.find(key)).all(|entry| items(&entry.value).count() <= 1)
}

pub(super) fn check(layers: &Layers, node_id: i32, report: &mut Report) {
    let servers = layers.find("controller.quorum.bootstrap.servers");
    let voters = layers.find("controller.quorum.voters");
    for entry in [voters, servers].into_iter().flatten() {
        let count = items(&entry.value).count();
        if count > 1 {
            report.error(&entry.origin, format!("{} names {count} nodes, but {ALONE}", entry.key));
        }
    }
    if let Some(entry) = voters.filter(|entry| items(&entry.value).count() == 1) {
        let voter = entry.value.split_once('@').and_then(|(id, _)| id.parse::<i32>().ok());
        if let Some(voter) = voter.filter(|&voter| voter != node_id) {
            let message = format!("{} names node {voter} and node.id is {node_id}", entry.key);
            report.error(&entry.origin, format!("{message}, but {ALONE}"));
        }
    }
    if let Some(entry) = layers.find("process.roles") {
        let has = |role| items(&entry.value).any(|item| item == role);
        if !has("broker") || (!has("controller") && servers.is_some()) {
            let message = format!("process.roles={} needs other nodes, but {ALONE}", entry.value);
            report.error(&entry.origin, message);
        } else if !has("controller") {
            report.warn(&entry.origin, format!("process.roles lacks controller, but {ALONE}"));
        }
    }
    if let Some(entry) = layers.find("default.replication.factor").filter(|e| e.value != "1") {
        let message = format!("topics that use {}={} cannot be created", entry.key, entry.value);
        report.warn(&entry.origin, format!("{message}: {ALONE}"));
    }
}
