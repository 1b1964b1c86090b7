//! Criterion benches of the engine, with no server. Throughput counts record values only.

mod batch;

use std::time::Duration;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    batch::validate(&mut criterion);
    criterion.final_summary();
}
