//! Reads a whole log, such as a copy of a Kafka partition, and counts its records.
//!
//! `cargo run -p tailrace-engine --example read_log -- DIR`

use tailrace_engine::{Batches, Engine, LogConfig};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: read_log DIR")?;
    let engine = Engine::builder().start()?;
    futures_executor::block_on(async {
        let log = engine.open_log(dir, LogConfig::default()).await?;
        let offsets = log.offsets().await?;
        let (mut next, mut count) = (offsets.start, 0);
        loop {
            let bytes = log.read(next, 1 << 20).await?;
            if bytes.is_empty() {
                break;
            }
            for batch in Batches::new(&bytes) {
                let batch = batch?;
                batch.verify_crc()?;
                count += batch.records()?.iter().try_fold(0, |count, it| it.map(|_| count + 1))?;
                next = batch.header().last_offset().next();
            }
        }
        println!("{count} records, offsets {}-{}", offsets.start, offsets.end.0 - 1);
        Ok::<_, tailrace_engine::Error>(())
    })?;
    Ok(engine.shutdown()?)
}
