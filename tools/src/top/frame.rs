//! Lays a report out as lines. What matters most comes first, since a short terminal cuts the rest.

use console::Style;
use tailrace_report::status::{ColdReader, Overview, Point, Report, Shard, Traffic};

use crate::output::{Table, plain};
use crate::units::{bytes, time};

/// Few enough to leave room for the shards.
const MAX_COLD_READERS: usize = 10;

/// Longer names are cut, so that they do not push the figures off the screen.
const NAME_WIDTH: usize = 40;

pub const NORMAL: Style = Style::new();
const HEADING: Style = NORMAL.bold();
const ALARM: Style = NORMAL.red().bold();

/// Its text has no unprintable character.
pub struct Line {
    pub text: String,
    pub style: Style,
}

fn line(style: Style, text: &str) -> Line {
    Line { text: plain(text).into_owned(), style }
}

pub fn failure(error: &anyhow::Error) -> Line {
    line(ALARM, &format!("These figures are old: {}", error.root_cause()))
}

pub fn lines(address: &str, report: &Report) -> Vec<Line> {
    let overview = &report.overview;
    let node =
        overview.cluster.as_ref().map_or("Node".into(), |it| format!("Broker {}", it.node_id));
    let (state, connections) = (&overview.state, report.connections);
    let title = format!("{node} at {address}: {state}. Connections: {connections}");
    let mut lines = vec![line(NORMAL, &title)];
    lines.extend(overview.problems.iter().map(|it| line(ALARM, it)));

    let now = report.now.clone().unwrap_or_default();
    let (readers, shards) = (cold_readers(&report.cold_readers), shards(&report.shards));
    let tables = [latency(&now), traffic(&now.bytes_per_second), readers, shards];
    for table in tables.into_iter().chain(lags(overview)) {
        lines.push(line(NORMAL, ""));
        let style = |row| if row == 0 { HEADING } else { NORMAL };
        lines.extend(table.lines().iter().enumerate().map(|(row, text)| line(style(row), text)));
    }
    lines
}

fn cut(name: &str) -> String {
    console::truncate_str(&plain(name), NAME_WIDTH, "…").into_owned()
}

fn rate(bytes_per_second: u64) -> String {
    format!("{}/s", bytes(bytes_per_second as f64))
}

fn latency(now: &Point) -> Table {
    let mut table = Table::new(&["REQUEST", "PER SECOND", "P50", "P99"]);
    for (name, it) in [
        ("produce", now.produce),
        ("consumer fetch", now.consumer_fetch),
        ("in-sync follower fetch", now.follower_fetch),
    ] {
        let quantile = |seconds: Option<f32>| seconds.map_or("-".into(), |it| time(it.into()));
        let per_second = format!("{:.0}", it.per_second);
        table.row([name.into(), per_second, quantile(it.p50_seconds), quantile(it.p99_seconds)]);
    }
    table
}

fn traffic(it: &Traffic) -> Table {
    let mut table = Table::new(&["APPENDED", "FROM MEMORY", "PAGE CACHE", "DISK", "REMOTE"]);
    table.row([it.appended, it.memory, it.page_cache, it.disk, it.remote].map(rate));
    table
}

fn cold_readers(readers: &[ColdReader]) -> Table {
    let mut table = Table::new(&["COLD READER", "USER", "RATE", "TOTAL", "THROTTLED"]);
    for reader in readers.iter().take(MAX_COLD_READERS) {
        let (id, user) = match &reader.client {
            Some(it) if it.client_id.is_empty() => ("(no client id)".into(), cut(&it.user)),
            Some(it) => (cut(&it.client_id), cut(&it.user)),
            None => ("(all others)".into(), String::new()),
        };
        let throttled = match reader.throttled {
            0.0 => "no".into(),
            seconds => format!("{}/s", time(seconds.into())),
        };
        let total = bytes(reader.total_bytes as f64);
        table.row([id, user, rate(reader.bytes_per_second), total, throttled]);
    }
    if readers.is_empty() {
        table.row(["(none)"]);
    }
    table
}

fn shards(shards: &[Shard]) -> Table {
    let mut table = Table::new(&["SHARD", "BUSY", "LONGEST STALL", "APPENDED", "HOT", "COLD"]);
    for (index, shard) in shards.iter().enumerate() {
        let it = shard.bytes_per_second;
        table.row([
            index.to_string(),
            format!("{:.0}%", shard.busy * 100.0),
            time(shard.longest_stall_seconds.into()),
            rate(it.appended),
            rate(it.memory + it.page_cache),
            rate(it.disk + it.remote),
        ]);
    }
    table
}

/// `None` on a node that is known to coordinate no group with offsets.
fn lags(overview: &Overview) -> Option<Table> {
    let mut table = Table::new(&["GROUP", "TOPIC", "LAG"]);
    let Some(lags) = &overview.group_lags else {
        table.row(["(all)", "", "unknown"]);
        return overview.cluster.is_some().then_some(table);
    };
    for lag in lags {
        let records = lag.records.map_or("unknown".into(), |it| it.to_string());
        table.row([cut(&lag.group), cut(&lag.topic), records]);
    }
    if overview.group_lags_omitted > 0 {
        table.row([format!("({} more)", overview.group_lags_omitted)]);
    }
    (!lags.is_empty()).then_some(table)
}
