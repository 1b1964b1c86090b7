//! Criterion benches of the engine, with no server. Throughput counts record values only.

mod batch;
mod log;

use std::time::Duration;

use criterion::Criterion;
use tailrace_engine::Engine;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    batch::validate(&mut criterion);
    let engine = Engine::builder().start().expect("the engine starts");
    log::append(&mut criterion, &engine);
    log::read(&mut criterion, &engine);
    log::recover(&mut criterion, &engine);
    engine.shutdown().expect("the engine stops");
    criterion.final_summary();
}
