//! Uses the engine with no server: one thread appends durably while another follows the log.
//!
//! `cargo run -p tailrace-engine --example append_and_read -- DIR`. Run it again and it goes on from
//! where the log ends.

use std::time::UNIX_EPOCH;

use futures_executor::block_on;
use tailrace_engine::{BatchBuilder, Batches, Engine, Log, LogConfig, Offset, Result};

const RECORDS: i64 = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: append_and_read DIR")?;
    let engine = Engine::builder().start()?;
    let log = block_on(engine.open_log(dir, LogConfig::default()))?;
    let start = block_on(log.offsets())?.end;

    let reader = log.clone();
    let follower = std::thread::spawn(move || block_on(follow(&reader, start)));
    for number in 1..=RECORDS {
        let mut batch = BatchBuilder::new();
        let now_ms = UNIX_EPOCH.elapsed()?.as_millis() as i64;
        batch.push(now_ms, None, Some(format!("event {number}").as_bytes()));
        block_on(log.append(batch.build()?))?;
    }
    follower.join().map_err(|_| "the follower panicked")??;
    Ok(engine.shutdown()?)
}

async fn follow(log: &Log, start: Offset) -> Result<()> {
    let mut next = start;
    while next.0 < start.0 + RECORDS {
        log.wait_for(next).await?;
        for batch in Batches::new(&log.read(next, 1 << 20).await?) {
            for record in batch?.records()?.iter() {
                let record = record?;
                let value = String::from_utf8_lossy(record.value.unwrap_or_default());
                println!("{}: {value}", record.offset);
                next = record.offset.next();
            }
        }
    }
    Ok(())
}
