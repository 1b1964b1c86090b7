//! What is measured, and in which phase. The JSON uses the names as keys, and the table lists them
//! in order.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::Spread;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    QuietBeforeUpload,
    Upload,
    FirstFetch,
    QuietBeforeReplay,
    Replay,
    Download,
    ReplayAlone,
    DownloadAlone,
}

impl Phase {
    pub fn label(self) -> &'static str {
        match self {
            Self::QuietBeforeUpload => "quiet, before the upload",
            Self::Upload => "upload",
            Self::FirstFetch => "first remote fetch",
            Self::QuietBeforeReplay => "quiet, before the replay",
            Self::Replay => "replay",
            Self::Download => "plain download",
            Self::ReplayAlone => "replay alone",
            Self::DownloadAlone => "plain download alone",
        }
    }

    pub fn has_live_stream(self) -> bool {
        !matches!(self, Self::FirstFetch | Self::ReplayAlone | Self::DownloadAlone)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    ProduceP50Ms,
    ProduceP99Ms,
    EndToEndP99Ms,
    MbPerS,
    Ms,
    StoreRequests,
    DownloadedMb,
    DownloadedPercent,
    BrokerCpuPercent,
    GeneratorCpuPercent,
    StoreCpuPercent,
}

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::ProduceP50Ms => "produce p50 ms",
            Self::ProduceP99Ms => "produce p99 ms",
            Self::EndToEndP99Ms => "end-to-end p99 ms",
            Self::MbPerS => "MB/s",
            Self::Ms => "ms",
            Self::StoreRequests => "requests to the store",
            Self::DownloadedMb => "MB from the store",
            Self::DownloadedPercent => "% of history downloaded",
            Self::BrokerCpuPercent => "broker % of a CPU",
            Self::GeneratorCpuPercent => "generator % of a CPU",
            Self::StoreCpuPercent => "MinIO % of a CPU",
        }
    }
}

/// Of one phase of one run.
pub type Figures = BTreeMap<Figure, f64>;

#[derive(Debug, Default, Serialize)]
pub struct Runs {
    pub summary: BTreeMap<Figure, Spread>,
    pub runs: Vec<Figures>,
}

#[derive(Debug, Default, Serialize)]
pub struct Results(pub BTreeMap<Phase, Runs>);

impl Results {
    pub fn add(&mut self, phase: Phase, figures: Figures) {
        let Runs { summary, runs } = self.0.entry(phase).or_default();
        runs.push(figures.clone());
        summary.extend(figures.into_keys().filter_map(|figure| {
            let values = runs.iter().filter_map(|run| run.get(&figure).copied());
            Some((figure, Spread::of(values.collect())?))
        }));
    }

    pub fn spread(&self, phase: Phase, figure: Figure) -> Option<&Spread> {
        self.0.get(&phase)?.summary.get(&figure)
    }
}
