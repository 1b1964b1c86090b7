//! Produce latency over time as an SVG, with a panel for each variant. It has no background, and its
//! colours can be read on white and on black.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::results::{Report, Run, Runs, STEP_MS, Server};
use crate::cli::Variant;
use crate::report::Spread;

const WIDTH: usize = 800;
const LEGEND_HEIGHT: usize = 56;
const PANEL_HEIGHT: usize = 230;
/// A panel's plotting area, and its place in the panel.
const AREA_WIDTH: f64 = 320.0;
const AREA_HEIGHT: f64 = 170.0;
const AREA_LEFT: usize = 66;
const AREA_TOP: usize = 26;
const GREY: &str = "#7d8590";
const MAX_TIME_TICKS: usize = 10;

/// For each step, the median of the runs' p99s in ms.
struct Line {
    server: Server,
    quiet: Vec<f64>,
    storm: Vec<f64>,
}

pub fn plot(report: &Report) -> Result<String> {
    let lines_of = |variant| Some((variant, lines(report.results.0.get(&variant)?)));
    let panels: Vec<_> = Variant::LATENCY.into_iter().filter_map(lines_of).collect();
    let all = || panels.iter().flat_map(|(_, lines)| lines);
    let values =
        || all().flat_map(|line| line.quiet.iter().chain(&line.storm)).map(|ms| ms.log10());
    ensure!(values().count() > 0, "nothing to plot: no variant that times the stream was run");
    let lowest = values().fold(f64::MAX, f64::min).floor() as i32;
    let decades = lowest..=values().fold(f64::MIN, f64::max).floor() as i32 + 1;

    let height = LEGEND_HEIGHT + panels.len().div_ceil(2) * PANEL_HEIGHT;
    let title = format!(
        "Produce p99 of a {} MB/s stream, before and during a replay by 32 consumers",
        report.live_mb_per_s
    );
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="12" fill="{GREY}">
<title>{title}</title>
<text x="{AREA_LEFT}" y="18" font-size="15">{title}</text>
"#
    );
    for (n, line) in panels[0].1.iter().enumerate() {
        let (x, pen) = (AREA_LEFT + n * 120, pen(line.server));
        let name = match line.server {
            Server::KafkaWithQuota => format!("Kafka with a {} MB/s quota", report.quota_mb_per_s),
            server => server.to_string(),
        };
        writeln!(svg, r#"<path d="M{x} 38h28" {pen}/><text x="{}" y="42">{name}</text>"#, x + 34)?;
    }
    for (n, (variant, lines)) in panels.iter().enumerate() {
        let (x, y) =
            (n % 2 * WIDTH / 2 + AREA_LEFT, LEGEND_HEIGHT + n / 2 * PANEL_HEIGHT + AREA_TOP);
        writeln!(svg, r#"<g transform="translate({x} {y})">"#)?;
        panel(&mut svg, *variant, lines, &decades)?;
        svg += "</g>\n";
    }
    Ok(svg + "</svg>\n")
}

fn lines(servers: &BTreeMap<Server, Runs>) -> Vec<Line> {
    let line = |(&server, runs): (&Server, &Runs)| {
        let medians = |of: fn(&Run) -> &Vec<f64>| {
            let at = |step| runs.runs.iter().filter_map(|run| of(run).get(step)).copied().collect();
            (0_usize..).map_while(|step| Some(Spread::of(at(step))?.median)).collect()
        };
        Line {
            server,
            quiet: medians(|run| &run.quiet_timeline),
            storm: medians(|run| &run.storm_timeline),
        }
    };
    servers.iter().map(line).collect()
}

fn panel(
    svg: &mut String,
    variant: Variant,
    lines: &[Line],
    decades: &RangeInclusive<i32>,
) -> Result<()> {
    let quiet_steps = lines.iter().map(|line| line.quiet.len()).max().unwrap_or(0);
    let steps = quiet_steps + lines.iter().map(|line| line.storm.len()).max().unwrap_or(0);
    let x = |step: f64| step / steps.max(1) as f64 * AREA_WIDTH;
    let (low, high) = (f64::from(*decades.start()), f64::from(*decades.end()));
    let y = |ms: f64| (high - ms.log10()) / (high - low) * AREA_HEIGHT;

    let flush = if variant.flushes() { "flush.messages=1" } else { "No fsync" };
    let tail = if variant.evicts_tail() { "evicted" } else { "cached" };
    let onset = x(quiet_steps as f64);
    writeln!(svg, r#"<text y="-8" font-weight="bold">{flush}, tail {tail}</text>"#)?;
    writeln!(
        svg,
        r#"<path d="M{onset:.0} 0H{AREA_WIDTH}V{AREA_HEIGHT}H{onset:.0}" opacity=".14"/>"#
    )?;
    writeln!(svg, r#"<g text-anchor="end"><text x="{AREA_WIDTH}" y="-8">replay</text>"#)?;
    for ms in decades.clone().map(|decade| 10_f64.powi(decade)) {
        let (y, label) =
            (y(ms), if ms < 1000.0 { format!("{ms} ms") } else { format!("{} s", ms / 1000.0) });
        write!(svg, r#"<path d="M0 {y:.0}H{AREA_WIDTH}" stroke="{GREY}" opacity=".35"/>"#)?;
        writeln!(svg, r#"<text x="-6" y="{:.0}">{label}</text>"#, y + 4.0)?;
    }
    svg.push_str(r#"</g><g text-anchor="middle">"#);
    let steps_per_s = (1000 / STEP_MS) as usize;
    let seconds = steps / steps_per_s;
    for second in (0..=seconds).step_by(seconds / MAX_TIME_TICKS + 1) {
        let (x, y) = (x((second * steps_per_s) as f64), AREA_HEIGHT + 16.0);
        write!(svg, r#"<text x="{x:.0}" y="{y}">{second} s</text>"#)?;
    }
    svg.push_str("</g>\n");
    for line in lines.iter().rev() {
        let points = (0..).zip(&line.quiet).chain((quiet_steps..).zip(&line.storm));
        let points = points.map(|(step, &ms)| format!("{:.0},{:.0}", x(step as f64 + 0.5), y(ms)));
        let points = points.collect::<Vec<_>>().join(" ");
        writeln!(svg, r#"<polyline points="{points}" fill="none" {}/>"#, pen(line.server))?;
    }
    Ok(())
}

fn pen(server: Server) -> &'static str {
    match server {
        Server::Tailrace => r##"stroke="#2f81f7" stroke-width="2.5""##,
        Server::Kafka => r##"stroke="#e5534b" stroke-width="1.5""##,
        _ => r##"stroke="#bf8700" stroke-width="1.5" stroke-dasharray="5 3""##,
    }
}
