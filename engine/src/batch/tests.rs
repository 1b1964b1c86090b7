use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
const NOW_MS: i64 = 1_000_000;

fn three_records(codec: Compression) -> Bytes {
    let mut builder = BatchBuilder::new().compression(codec);
    builder.push(10, Some(b"a"), Some(b"first"));
    builder.push(30, None, None);
    builder.push_with_headers(20, Some(b"c"), Some(b"third"), &[("h", Some(b"v")), ("n", None)]);
    builder.build().unwrap()
}

/// Edits a batch and gives it a matching length and checksum, as a faulty producer would.
fn resealed(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.to_vec();
    edit(&mut bytes);
    let length = bytes.len() as i32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

fn stored(rules: &BatchRules, bytes: &Bytes) -> Result<Vec<u8>, BatchError> {
    let valid = rules.validate(bytes, NOW_MS, &mut Decompressor::with_limit(1 << 20))?;
    Ok([valid.header.as_bytes(), &valid.body[..]].concat())
}

fn timestamps(bytes: &[u8]) -> Vec<i64> {
    let batch = Batch::parse(bytes).unwrap();
    batch.verify_crc().unwrap();
    batch.records().unwrap().iter().map(|record| record.unwrap().timestamp).collect()
}

#[test]
fn sound_batch_is_stored_as_sent() {
    for codec in CODECS {
        let sent = three_records(codec);
        assert_eq!(stored(&BatchRules::default(), &sent).unwrap(), sent);
        let records = Batch::parse(&sent).unwrap().records().unwrap();
        let last = records.iter().last().unwrap().unwrap();
        assert_eq!(last.value, Some(&b"third"[..]));
        assert!(last.headers().eq([(&b"h"[..], Some(&b"v"[..])), (&b"n"[..], None)]));
    }
}

#[test]
fn raw_snappy_is_accepted() {
    let plain = three_records(Compression::None);
    let raw = resealed(&plain, |bytes| {
        bytes.splice(61.., snap::raw::Encoder::new().compress_vec(&plain[61..]).unwrap());
        bytes[22] = Compression::Snappy as u8;
    });
    assert_eq!(timestamps(&stored(&BatchRules::default(), &raw).unwrap()), [10, 30, 20]);
}

#[test]
fn false_record_count_is_refused() {
    for codec in CODECS {
        for count in [0, 2, 4, i32::MAX, -1] {
            let lying = resealed(&three_records(codec), |bytes| {
                bytes[23..27].copy_from_slice(&(count - 1).to_be_bytes());
                bytes[57..61].copy_from_slice(&count.to_be_bytes());
            });
            let result = stored(&BatchRules::default(), &lying);
            assert!(matches!(result, Err(BatchError::Invalid(_))), "{codec:?} {count}");
        }
    }
}

#[test]
fn decompression_stops_at_the_limit() {
    for codec in &CODECS[1..] {
        let mut builder = BatchBuilder::new().compression(*codec);
        builder.push(1, None, Some(&vec![0; 1 << 20]));
        let result = stored(&BatchRules::default(), &builder.build().unwrap());
        assert_eq!(result, Err(BatchError::ExpandsTooFar(1 << 20)), "{codec:?}");
    }
}

#[test]
fn wrong_max_timestamp_is_corrected() {
    let right = three_records(Compression::Lz4);
    let wrong = resealed(&right, |bytes| bytes[35..43].fill(0xff));
    assert_eq!(stored(&BatchRules::default(), &wrong).unwrap(), right);
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let rules = BatchRules { log_append_time: true, before_max_ms: 0, ..Default::default() };
    assert_eq!(
        timestamps(&stored(&rules, &three_records(Compression::Zstd)).unwrap()),
        [NOW_MS; 3]
    );
}

#[test]
fn topic_codec_replaces_the_producers() {
    for (from, to) in CODECS.iter().flat_map(|&from| CODECS.map(|to| (from, to))) {
        let rules = BatchRules { compression: Some(to), ..Default::default() };
        assert_eq!(stored(&rules, &three_records(from)).unwrap(), three_records(to));
    }
}

#[test]
fn rules_name_the_record_that_breaks_them() {
    let batch = three_records(Compression::None);
    let cause = |rules| match stored(&rules, &batch) {
        Err(BatchError::Records(bad)) => bad.cause,
        other => panic!("{other:?}"),
    };
    let keyed = BatchRules { require_keys: true, ..Default::default() };
    assert_eq!(cause(keyed), BatchError::MissingKey(1));
    let recent = BatchRules { before_max_ms: NOW_MS - 11, ..Default::default() };
    assert_eq!(cause(recent), BatchError::BadTimestamp { index: 0, timestamp_ms: 10 });
}

#[test]
fn no_more_bad_records_are_listed_than_the_batch_has_bytes() {
    let mut builder = BatchBuilder::new().compression(Compression::Zstd);
    (0..60).for_each(|_| builder.push(1, None, None));
    let (batch, keyed) =
        (builder.build().unwrap(), BatchRules { require_keys: true, ..Default::default() });
    let Err(BatchError::Records(bad)) = stored(&keyed, &batch) else { panic!("it was stored") };
    assert_eq!(bad.listed.len(), 60);
    let mut found = None;
    for record in bad.listed {
        BadRecords::note(&mut found, record, 1, 10);
    }
    assert_eq!(found.unwrap().listed.len(), 10);
}

#[test]
fn lz4_header_is_judged_as_a_decoder_would() {
    let check = |flags: u8, block_code: u8, checksum: u8| {
        let size: &[u8] = if flags & 0x08 == 0 { &[] } else { &[1, 2, 3, 4, 5, 6, 7, 200] };
        let header = [&[0x04, 0x22, 0x4d, 0x18, flags, block_code], size, &[checksum]].concat();
        let mut decoder = lz4_flex::frame::FrameDecoder::new(&header[..]);
        let is_read = std::io::Read::read_to_end(&mut decoder, &mut Vec::new()).is_ok();
        let is_independent = flags & 0x20 != 0;
        assert_eq!(lz4::Frame::open(&header).is_ok(), is_read && is_independent, "{header:x?}");
    };
    for (byte, checksum) in (0..=u16::MAX).map(|both| both.to_be_bytes().into()) {
        check(byte, 0x40, checksum);
        check(0x68, byte, checksum);
    }
}

#[test]
fn inflater_keeps_nothing_from_one_gzip_member_to_the_next() {
    let plain = Compression::Gzip.compress(b"plain").unwrap();
    let mut named = flate2::GzBuilder::new().filename("a").write(Vec::new(), Default::default());
    std::io::Write::write_all(&mut named, b"named").unwrap();
    let both = [&named.finish().unwrap()[..], &plain].concat();
    let mut decompressor = Decompressor::default();
    assert!(decompressor.decompress_strictly(Compression::Gzip, &plain[..13]).is_err());
    assert_eq!(decompressor.decompress_strictly(Compression::Gzip, &both).unwrap(), b"namedplain");
}

#[test]
fn linked_lz4_blocks_are_refused_but_still_read_where_they_were_stored() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    let plain = three_records(Compression::None);
    let info = FrameInfo::new().block_mode(BlockMode::Linked);
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    std::io::Write::write_all(&mut encoder, &plain[61..]).unwrap();
    let linked = resealed(&plain, |bytes| {
        bytes.splice(61.., encoder.finish().unwrap());
        bytes[22] = Compression::Lz4 as u8;
    });
    assert!(matches!(stored(&BatchRules::default(), &linked), Err(BatchError::Codec(_))));
    assert_eq!(timestamps(&linked), [10, 30, 20]);
}

#[test]
#[ignore = "writes files; fuzz/seed runs it"]
fn seed_the_fuzz_corpus() {
    let dir = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/corpus/batch");
    std::fs::create_dir_all(&dir).unwrap();
    for codec in CODECS {
        let input = [&[0], &three_records(codec)[..]].concat();
        std::fs::write(dir.join(format!("{codec:?}")), input).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn records_survive_build_and_validate(
        codec in 0..5usize,
        sent in prop::collection::vec(
            (0..NOW_MS, any::<Option<Vec<u8>>>(), any::<Option<Vec<u8>>>()), 1..8),
    ) {
        let mut builder = BatchBuilder::new().compression(CODECS[codec]);
        for (timestamp, key, value) in &sent {
            builder.push(*timestamp, key.as_deref(), value.as_deref());
        }
        let bytes = stored(&BatchRules::default(), &builder.build().unwrap()).unwrap();
        let records = Batch::parse(&bytes).unwrap().records().unwrap();
        let read: Vec<_> = records.iter().map(Result::unwrap)
            .map(|r| (r.timestamp, r.key.map(Vec::from), r.value.map(Vec::from))).collect();
        prop_assert_eq!(read, sent);
    }

    #[test]
    fn lz4_decoding_and_walking_agree_on_how_a_block_may_end(
        sequences in prop::collection::vec((1..7u8, 0..4u8), 0..3),
        last_literals in 1..9u8,
        spare_bytes in 0..20usize,
    ) {
        // A long match, and then these, fill all but `spare_bytes` of 64 KiB.
        let (mut end, mut end_bytes) = (Vec::new(), usize::from(last_literals));
        for (literals, extra) in sequences {
            end.extend([&[(literals - 1) << 4 | extra], &vec![7; literals as usize - 1][..], &[1, 0]].concat());
            end_bytes += usize::from(literals + 3 + extra);
        }
        end.extend([&[last_literals << 4], &vec![0x55; last_literals.into()][..]].concat());
        let extra = (64 << 10) - spare_bytes - end_bytes - 20;
        let block = [&[0x1f, 7, 1, 0], &vec![255; extra / 255][..], &[(extra % 255) as u8], &end].concat();
        let header = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
        let frame = [&header[..], &(block.len() as u32).to_le_bytes(), &block, &[0; 4]].concat();
        let (open, mut out) = (|| lz4::Frame::open(&frame).unwrap(), Vec::new());
        let is_decoded = open().decode(&mut out, 1 << 20).is_ok();
        prop_assert_eq!(is_decoded, open().check_ends().is_ok());
        prop_assert!(!is_decoded || out == lz4_flex::block::decompress(&block, 64 << 10).unwrap());
    }

    #[test]
    fn any_change_under_the_checksum_is_refused(codec in 0..5usize, at: prop::sample::Index, flip in 1..=255u8) {
        let mut bytes = three_records(CODECS[codec]).to_vec();
        let at = 16 + at.index(bytes.len() - 16);
        bytes[at] ^= flip;
        prop_assert!(stored(&BatchRules::default(), &bytes.into()).is_err());
    }

    #[test]
    fn whatever_is_accepted_can_be_read(
        codec in 0..5usize,
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        cut in 0..3usize,
    ) {
        let mutated = resealed(&three_records(CODECS[codec]), |bytes| {
            bytes.truncate(bytes.len() - cut / 2);
            edits.iter().for_each(|(at, byte)| *at.get_mut(bytes) = *byte);
        });
        if let Ok(bytes) = stored(&BatchRules::default(), &mutated) {
            let header = *Batch::parse(&bytes).unwrap().header();
            let read = timestamps(&bytes);
            prop_assert_eq!(read.len() as i32, header.record_count());
            prop_assert_eq!(read.into_iter().fold(-1, i64::max), header.max_timestamp());
        }
    }
}
