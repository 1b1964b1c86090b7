//! `/status.json`, and the status page that draws it. `tailrace top` reads the same report.
//!
//! Rates come from a reading of the atomics that is taken each second, whether or not anyone
//! watches, so that the night's trouble is on the page in the morning. What shards and coordinators have
//! to answer is asked only while someone does.

mod assets;
mod cluster;
mod history;
mod journals;
mod overview;
mod reading;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tailrace_report::status::Report;
use tokio::time::MissedTickBehavior;

pub use self::assets::assets;
use self::history::{History, Span};
use self::overview::Overviews;
use self::reading::Reading;
use super::probes::Readiness;
use crate::observe::status::Status;

const READ_EVERY: Duration = Duration::from_secs(1);

pub struct Live {
    status: Arc<Status>,
    history: Mutex<History>,
    overviews: Overviews,
}

impl Live {
    /// Keeps history until the current runtime ends.
    pub fn start(status: Arc<Status>, readiness: Arc<Readiness>) -> Arc<Live> {
        let history = Mutex::new(History::new(Reading::of(&status)));
        let overviews = Overviews::new(status.clone(), readiness);
        let live = Arc::new(Live { status, history, overviews });
        tokio::spawn(live.clone().keep_history());
        live
    }

    /// The error says what is wrong with the query.
    pub async fn report(&self, query: Option<&str>) -> Result<Report, &'static str> {
        let span = match query {
            None | Some("") => None,
            Some("history=5m") => Some(Span::Minutes),
            Some("history=12h") => Some(Span::Hours),
            Some(_) => return Err("the query may be history=5m or history=12h"),
        };
        let overview = self.overviews.recent().await;
        let phase = self.status.phase();
        let history = self.history();
        Ok(Report {
            version: env!("CARGO_PKG_VERSION").into(),
            connections: self.status.meters.connection_count(),
            now: history.latest().cloned(),
            shards: history.shards(),
            journals: journals::by_dir(&phase),
            written_per_appended: journals::written_per_appended(&phase),
            cold_readers: history.cold_readers(),
            history: span.map_or_else(Vec::new, |span| history.points(span)),
            overview,
        })
    }

    async fn keep_history(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(READ_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        loop {
            ticks.tick().await;
            let reading = Reading::of(&self.status);
            self.history().add(reading);
        }
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
