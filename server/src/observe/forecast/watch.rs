//! Keeps the forecast current. One task asks the shards, so however many ask for a forecast, and
//! however long a shard is stuck, a shard has at most one question to answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_report::disk::Report;
use tailrace_runtime::{ShardHandle, now_ms};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::report::report;
use super::survey::{Survey, Surveyor};
use super::warning::{Say, Warning};
use super::what_if::WhatIf;
use crate::catalog::Catalog;
use crate::log_dirs::LogDirs;
use crate::partition;
use crate::shard::{Shard, on_every_shard};

/// A forecast this young answers a request.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How often one is made unasked while logs are written, and while they are not.
const BUSY_EVERY: Duration = Duration::from_secs(5);
const IDLE_EVERY: Duration = Duration::from_secs(60);
/// Unasked, it rests at least this many times as long as it worked, up to `IDLE_EVERY`.
const REST_FACTOR: u32 = 500;
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// One this old is not worth a metric.
const STALE_AFTER: Duration = Duration::from_secs(300);

pub struct Forecaster {
    surveyor: Mutex<Surveyor>,
    latest: watch::Sender<Option<Arc<Outlook>>>,
    wanted: Notify,
}

pub struct Outlook {
    made: Instant,
    survey: Survey,
    report: Arc<Report>,
}

impl Outlook {
    /// The error says what is wrong with the question.
    pub fn report(&self, what_if: &WhatIf) -> Result<Arc<Report>, String> {
        match what_if.is_empty() {
            true => Ok(self.report.clone()),
            false => what_if.report(&self.survey).map(Arc::new),
        }
    }
}

impl Forecaster {
    /// It blocks.
    pub fn new(dirs: LogDirs) -> Forecaster {
        let surveyor = Mutex::new(Surveyor::new(dirs));
        Forecaster { surveyor, latest: watch::Sender::new(None), wanted: Notify::new() }
    }

    /// The last forecast, and its age.
    pub fn latest(&self) -> Option<(Arc<Report>, Duration)> {
        let latest = self.latest.borrow();
        let outlook = latest.as_ref().filter(|it| it.made.elapsed() < STALE_AFTER)?;
        Some((outlook.report.clone(), outlook.made.elapsed()))
    }

    /// `None` if a shard does not answer in time.
    pub async fn fresh(&self) -> Option<Arc<Outlook>> {
        let (asked, mut latest) = (Instant::now(), self.latest.subscribe());
        let is_fresh =
            |it: &Option<Arc<Outlook>>| it.as_ref().is_some_and(|it| it.made + FRESH_FOR > asked);
        if !is_fresh(&latest.borrow()) {
            self.wanted.notify_one();
        }
        timeout(ANSWER_WITHIN, latest.wait_for(is_fresh)).await.ok()?.ok()?.clone()
    }

    /// Runs until a shard stops.
    pub async fn watch(
        self: Arc<Self>,
        shards: ShardHandle<Shard>,
        catalogs: watch::Receiver<Catalog>,
    ) {
        let appended = || shards.counters().map(|it| it.bytes_appended.get()).sum::<u64>();
        let (mut surveyor, started) = (self.surveyor.lock().await, Instant::now());
        let (mut warnings, mut last) = (BTreeMap::new(), started);
        loop {
            let (began, appended_before) = (Instant::now(), appended());
            let Some(holdings) = on_every_shard(&shards, partition::holdings).await else { return };
            let (made, catalog) = (Instant::now(), catalogs.borrow().clone());
            let (image, elapsed) = (catalog.image.clone(), (made - last).as_secs_f64());
            let survey = surveyor.survey(catalog, holdings, now_ms(), elapsed);
            let report = Arc::new(report(&survey, &Default::default(), 1.0));
            warn(&mut warnings, (made - started).as_secs_f64(), &report);
            self.latest.send_replace(Some(Arc::new(Outlook { made, survey, report })));
            last = made;

            let unasked = async {
                let mut at = made + (began.elapsed() * REST_FACTOR).clamp(BUSY_EVERY, IDLE_EVERY);
                loop {
                    sleep_until(at).await;
                    let is_same = Arc::ptr_eq(&image, &catalogs.borrow().image);
                    if !is_same || appended() != appended_before || at >= made + IDLE_EVERY {
                        break;
                    }
                    at += BUSY_EVERY;
                }
            };
            let asked = async {
                self.wanted.notified().await;
                sleep_until(made + FRESH_FOR).await;
            };
            tokio::select! {
                () = unasked => {}
                () = asked => {}
            }
        }
    }
}

/// `warnings` has one for each volume that has been seen, by its directories.
fn warn(warnings: &mut BTreeMap<String, Warning>, now: f64, report: &Report) {
    for volume in &report.volumes {
        let (dirs, summary) = (volume.dirs.join(" and "), &volume.summary);
        match warnings.entry(dirs.clone()).or_default().review(now, volume) {
            Some(Say::Warning) => tracing::warn!(
                "the disk under {dirs} will fill before retention frees enough. {summary} \
                 `tailrace disk` shows what each topic holds"
            ),
            Some(Say::AllClear) => {
                tracing::info!("the disk under {dirs} is no longer about to fill. {summary}");
            }
            None => {}
        }
    }
}
