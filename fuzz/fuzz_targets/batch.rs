//! No bytes may make batch validation panic, and whatever it accepts must be readable.
//!
//! The first byte chooses the rules. The rest is a batch, which is also tried with its length and
//! checksum put right, since the fuzzer would never guess them.

#![no_main]

use bytes::Bytes;
use tailrace_engine::batch::{BatchRules, Decompressor, HEADER_BYTES};
use tailrace_engine::{Batch, Compression};

fn check(rules: &BatchRules, bytes: Bytes) {
    let Ok(valid) = rules.validate(&bytes, 1_000, &mut Decompressor::with_limit(1 << 20)) else {
        return;
    };
    let records = Batch::parse(&bytes).unwrap().records().unwrap();
    let mut count = 0;
    for record in records.iter() {
        record.unwrap().headers().for_each(drop);
        count += 1;
    }
    assert_eq!(count, valid.header().record_count());
    assert_eq!(i64::from(count) - 1, valid.header().last_offset().0);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, batch @ ..] = input else { return };
    let rules = BatchRules {
        log_append_time: choice & 1 != 0,
        require_keys: choice & 2 != 0,
        after_max_ms: if choice & 4 != 0 { 0 } else { i64::MAX },
        compression: (choice & 8 != 0).then_some(Compression::Snappy),
        ..BatchRules::default()
    };
    check(&rules, Bytes::copy_from_slice(batch));
    if batch.len() >= HEADER_BYTES {
        let mut sealed = batch.to_vec();
        sealed[8..12].copy_from_slice(&(batch.len() as i32 - 12).to_be_bytes());
        sealed[17..21].copy_from_slice(&crc32c::crc32c(&batch[21..]).to_be_bytes());
        check(&rules, sealed.into());
    }
});
