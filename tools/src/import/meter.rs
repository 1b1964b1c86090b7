//! Shows an import's progress on stderr: a bar on a terminal, and otherwise a line now and then.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::report::Progress;
use crate::units;

const BAR: &str = "{prefix} {bar:24} {bytes}/{total_bytes} {bytes_per_sec} {eta} left {wide_msg}";
const BAR_EVERY: Duration = Duration::from_millis(100);
const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Meter {
    verb: &'static str,
    bar: ProgressBar,
    due: Instant,
}

impl Meter {
    pub fn new(verb: &'static str) -> Meter {
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_prefix(verb);
        Meter { verb, bar, due: Instant::now() }
    }

    pub fn show(&mut self, Progress { partition, done_bytes, total_bytes }: Progress<'_>) {
        let now = Instant::now();
        if now < self.due {
            return;
        }
        if self.bar.is_hidden() {
            let [done, total] = [done_bytes, total_bytes].map(|it| units::bytes(it as f64));
            let _ = writeln!(io::stderr(), "{} {partition}: {done} of {total} done", self.verb);
            self.due = now + LINE_EVERY;
        } else {
            self.bar.set_length(total_bytes);
            self.bar.set_position(done_bytes);
            self.bar.set_message(partition.to_owned());
            self.due = now + BAR_EVERY;
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
