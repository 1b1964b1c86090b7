//! A bounded wait on a condition.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Asks, with a `pause` between, until it holds, fails, or has not held for `limit`.
pub async fn until(
    what: &str,
    limit: Duration,
    pause: Duration,
    mut holds: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + limit;
    while !holds().await? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(pause).await;
    }
    Ok(())
}
