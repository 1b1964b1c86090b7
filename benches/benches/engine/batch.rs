//! What a producer's batch costs before it reaches the log, for each codec.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput};
use tailrace_engine::batch::{BatchRules, Decompressor};
use tailrace_engine::{BatchBuilder, Compression};

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// A batch of JSON-like values, which compress about as well as real events do.
pub fn batch(compression: Compression, records: usize, record_bytes: usize) -> Bytes {
    let mut random = fastrand::Rng::with_seed(1);
    let mut builder = BatchBuilder::new().compression(compression);
    for _ in 0..records {
        let mut value = String::new();
        while value.len() < record_bytes {
            let (user, cents) = (random.u32(..), random.u16(..));
            value += &format!(r#"{{"event":"purchase","user":{user},"cents":{cents}}}"#);
        }
        builder.push(0, None, Some(&value.as_bytes()[..record_bytes]));
    }
    builder.build().expect("the batch is within the limits")
}

pub fn validate(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    let (rules, mut decompressor) = (BatchRules::default(), Decompressor::default());
    let small_records = [(Compression::None, 1, 100), (Compression::None, 160, 100)];
    for (codec, records, record_bytes) in
        CODECS.map(|c| (c, 16, 1024)).into_iter().chain(small_records)
    {
        let bytes = batch(codec, records, record_bytes);
        group.throughput(Throughput::Bytes((records * record_bytes) as u64));
        group.bench_function(format!("{codec:?}/{records}x{record_bytes}"), |bencher| {
            bencher.iter(|| rules.validate(black_box(&bytes), 0, &mut decompressor).unwrap());
        });
    }
    group.finish();
}
