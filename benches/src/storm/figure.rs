//! The names of what is measured. The JSON uses them as keys, and the table lists them in order.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    QuietProduceP50Ms,
    StormProduceP50Ms,
    QuietProduceP99Ms,
    StormProduceP99Ms,
    QuietEndToEndP99Ms,
    StormEndToEndP99Ms,
    HandshakesPerS,
    ReplayMbPerS,
    ManyConnectionsMbPerS,
    FewConnectionsMbPerS,
    FasterOverSlower,
    DiskMbPerS,
    RepeatedPercent,
    LeftInCachePercent,
    CachedTailMb,
    QuietDiskPercent,
    DiskBeyondReplayMb,
    DiskCountedPercent,
    PeakRssMib,
    BrokerCpuPercent,
    GeneratorCpuPercent,
    JitPercent,
}

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::QuietProduceP50Ms => "produce p50 ms, quiet",
            Self::StormProduceP50Ms => "produce p50 ms, storm",
            Self::QuietProduceP99Ms => "produce p99 ms, quiet",
            Self::StormProduceP99Ms => "produce p99 ms, storm",
            Self::QuietEndToEndP99Ms => "end-to-end p99 ms, quiet",
            Self::StormEndToEndP99Ms => "end-to-end p99 ms, storm",
            Self::HandshakesPerS => "handshakes/s",
            Self::ReplayMbPerS => "replay MB/s",
            Self::ManyConnectionsMbPerS => "MB/s with 30 connections",
            Self::FewConnectionsMbPerS => "MB/s with 2 connections",
            Self::FasterOverSlower => "faster client over slower",
            Self::DiskMbPerS => "disk reads MB/s",
            Self::RepeatedPercent => "% of replay read twice",
            Self::LeftInCachePercent => "% of replay left in cache",
            Self::CachedTailMb => "MB of tail left in cache",
            Self::QuietDiskPercent => "quiet disk reads, % of stream",
            Self::DiskBeyondReplayMb => "disk MB fetched beyond replay",
            Self::DiskCountedPercent => "% of replay counted as disk",
            Self::PeakRssMib => "peak RSS MiB",
            Self::BrokerCpuPercent => "broker % of a CPU",
            Self::GeneratorCpuPercent => "generator % of a CPU",
            Self::JitPercent => "JIT % of quiet broker CPU",
        }
    }
}
