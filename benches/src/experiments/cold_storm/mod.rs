//! `tailrace-bench cold-storm`: a live stream, timed while consumers replay history from the disk.
//! docs/benchmarks/cold-storm.md has the method.
//!
//! `rounds` starts the brokers and gives them turns, `trial` makes a variant's figures out of
//! `phase`s, and `targets` holds them against their bounds.

mod bare;
mod evictor;
mod history;
mod options;
mod phase;
mod rounds;
mod targets;
mod trial;

use anyhow::{Result, ensure};

pub use self::options::ColdStorm;
use self::options::Variant;
use self::targets::{KAFKA_WITH_QUOTA, QUIET_PRODUCE_P99, STORM_PRODUCE_P99};
use super::experiment::{Experiment, Placement, Rig};
use super::options::LiveArgs;
use crate::load::TLS_TERMS;
use crate::report::{KAFKA, Line, Panel, Report, TAILRACE, Verdict, draw_lines};

impl Experiment for ColdStorm {
    fn placement(&self) -> Placement<'_> {
        Placement::Apart(&self.launch.host)
    }

    async fn run(&mut self, rig: &mut Rig) -> Result<Vec<Verdict>> {
        let Self { history_mib, live: LiveArgs { live_rate, quiet, .. }, quota, .. } = *self;
        ensure!(
            self.tls || self.chosen(&[Variant::Handshakes]).is_empty(),
            "handshakes needs --tls"
        );
        rig.report.conditions.extend(self.tls.then(|| TLS_TERMS.to_owned()));
        rig.report.conditions.push(format!(
            "{history_mib} MiB of history, a live stream of {live_rate} MB/s, and a quota of {quota} MB/s"
        ));
        let is_full = self.repeats >= 5
            && history_mib >= 8192
            && live_rate == 20
            && quiet.min(self.storm).as_secs() >= 4
            && self.launch.host.tailrace_override.is_empty();
        if !is_full {
            rig.report.warn(
                "the targets are for 5 runs of 4 s, 8 GiB of history, 20 MB/s and no override",
            );
        }
        rounds::run(self, rig).await?;
        for doubt in targets::doubts(&rig.report.results) {
            rig.report.warn(doubt);
        }
        Ok(targets::verdicts(&rig.report.results))
    }

    fn draw(&self, Report { results, .. }: &Report) -> Result<()> {
        let Some(file) = &self.svg else { return Ok(()) };
        let panel = |variant: Variant| {
            let line = |(broker, name)| {
                let phases = [QUIET_PRODUCE_P99, STORM_PRODUCE_P99];
                let points = phases.map(|p99| results.series(&variant.to_string(), broker, p99));
                Line { name, points: points.concat() }
            };
            let names = [
                (TAILRACE, "Tailrace".to_owned()),
                (KAFKA, "Kafka".to_owned()),
                (KAFKA_WITH_QUOTA, format!("Kafka with a {} MB/s quota", self.quota)),
            ];
            let flush = if variant.flushes() { "flush.messages=1" } else { "Defaults" };
            let tail = if variant.evicts_tail() { "evicted" } else { "cached" };
            let onset_s = Some(self.live.quiet.as_secs_f64());
            Panel {
                caption: format!("{flush}, tail {tail}"),
                lines: names.map(line).into(),
                onset_s,
            }
        };
        let title = format!(
            "Produce p99 in ms of a {} MB/s stream, before and during a replay by 32 consumers",
            self.live.live_rate
        );
        let panels = Vec::from_iter(self.chosen(&Variant::LATENCY).into_iter().map(panel));
        draw_lines(file, &title, &panels, true)
    }
}
