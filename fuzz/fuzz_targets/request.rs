//! No frame may make request decoding panic, or allocate for elements that are not there.
//!
//! libFuzzer checks the second: run `fuzz/seed`, then
//! `cargo +nightly fuzz run request -- -malloc_limit_mb=8 -max_len=4096`.

#![no_main]

use bytes::Bytes;
use tailrace_protocol::wire::decode;

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    if let Ok(header) = decode(Bytes::copy_from_slice(frame)) {
        assert_eq!(header.correlation_id.to_be_bytes(), frame[4..8]);
    }
});
