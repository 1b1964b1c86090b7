//! Shows an import's progress on stderr: a bar on a terminal, and otherwise a line now and then.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::units;

const BAR: &str = "{prefix} {bar:24} {bytes}/{total_bytes} {bytes_per_sec} {eta} left {wide_msg}";
const BAR_EVERY: Duration = Duration::from_millis(100);
const LINE_EVERY: Duration = Duration::from_secs(5);

/// The bar is cleared when this is dropped.
pub struct Meter {
    verb: &'static str,
    /// Of segments.
    done_bytes: u64,
    total_bytes: u64,
    bar: ProgressBar,
    due: Instant,
}

impl Meter {
    pub fn new(verb: &'static str, total_bytes: u64) -> Meter {
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let bar = ProgressBar::new(total_bytes).with_style(style).with_prefix(verb);
        let bar = bar.with_finish(ProgressFinish::AndClear);
        Meter { verb, done_bytes: 0, total_bytes, bar, due: Instant::now() }
    }

    pub fn advance(&mut self, partition: &str, bytes: u64) {
        self.done_bytes += bytes;
        let now = Instant::now();
        if now < self.due {
            return;
        }
        if self.bar.is_hidden() {
            let [done, total] =
                [self.done_bytes, self.total_bytes].map(|it| units::bytes(it as f64));
            let _ = writeln!(io::stderr(), "{} {partition}: {done} of {total} done", self.verb);
            self.due = now + LINE_EVERY;
        } else {
            self.bar.set_position(self.done_bytes);
            self.bar.set_message(partition.to_owned());
            self.due = now + BAR_EVERY;
        }
    }
}
