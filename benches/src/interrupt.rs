//! Turns Ctrl-C, SIGTERM and SIGHUP into an error, so that children and data are cleaned up on the
//! usual way out.

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::oneshot;

pub struct Interrupt(oneshot::Receiver<()>);

impl Interrupt {
    /// A second signal ends the program at once.
    pub fn catch() -> Result<Self> {
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot catch signals")?;
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(move || {
            signals.forever().next();
            let _ = sender.send(());
            // `timeout` signals both the process and its group, which is one request and not two.
            std::thread::sleep(std::time::Duration::from_secs(1));
            signals.pending().for_each(drop);
            signals.forever().next();
            std::process::exit(130);
        });
        Ok(Self(receiver))
    }

    /// Runs `work`, and drops it if a signal comes first.
    pub async fn guard<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            _ = self.0 => bail!("interrupted"),
        }
    }
}
