//! Compressed records are stored only if Java's consumer can read them. Kafka decides each case here.

use std::io::Write;

use bytes::Bytes;
use tailrace_engine::Compression::{self, Gzip, Lz4, Snappy, Zstd};
use tailrace_kit::batches::*;
use tailrace_kit::{Backend, TestBroker};

use super::{UNREADABLE, assert_refused};

/// An LZ4 frame's flags, its block size, and their checksum.
const INDEPENDENT: [u8; 3] = [0x60, 0x40, 0x82];
const LINKED: [u8; 3] = [0x40, 0x40, 0xc0];
const BLOCKS_OF_4_MIB: [u8; 3] = [0x60, 0x70, 0x73];
const END_MARK: &[u8] = &[0; 4];

/// One record whose value is `count` zeros, as a batch holds it. It ends in a zero too.
fn zeros(count: usize) -> Bytes {
    batch(&[&"\0".repeat(count)]).slice(at::RECORDS..)
}

fn sent(codec: Compression, payload: &[u8]) -> Bytes {
    with_payload(&compressed(codec, &[""]), payload)
}

/// What a client's own encoder makes of [`zeros`].
fn encoded(codec: Compression, count: usize) -> Bytes {
    compressed(codec, &[&"\0".repeat(count)]).slice(at::RECORDS..)
}

fn assert_verdicts(codec: Compression, readable: &[Vec<u8>], unreadable: &[(&str, Vec<u8>)]) {
    let case = |(name, payload): &(_, Vec<u8>)| (*name, sent(codec, payload), UNREADABLE);
    let cases = Vec::from_iter(unreadable.iter().map(case));
    assert_refused(Backend::Epoll, &[], &cases);
    assert_refused(Backend::Epoll, &[("compression.type", "uncompressed")], &cases);

    let (_broker, mut client, topic) = TestBroker::with_topic(Backend::Epoll, 1);
    for (payload, offset) in readable.iter().zip(0..) {
        assert_eq!(client.produce(&topic, 0, sent(codec, payload)), Ok(offset));
    }
    assert_eq!(client.read_all(&topic, 0).len(), readable.len());
}

fn lz4_frame(descriptor: &[u8], rest: &[&[u8]]) -> Vec<u8> {
    [&[0x04, 0x22, 0x4d, 0x18], descriptor, &rest.concat()].concat()
}

fn lz4_block(sequences: &[u8]) -> Vec<u8> {
    [&(sequences.len() as u32).to_le_bytes(), sequences].concat()
}

fn lz4_stored_block(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32 | 1 << 31).to_le_bytes(), content].concat()
}

/// [`zeros`] as 12 literals, a long match, a match of `last_match` bytes, and `literals` more.
fn lz4_sequences(record: &[u8], last_match: u8, literals: u8) -> Vec<u8> {
    let extra = record.len() - 12 - 19 - usize::from(last_match + literals);
    let mut block = [&[0xcf], &record[..12], &[1, 0], &vec![255; extra / 255]].concat();
    block.extend([(extra % 255) as u8, last_match - 4, 1, 0, literals << 4]);
    block.extend(vec![0; literals.into()]);
    block
}

#[test]
fn lz4_must_be_one_whole_frame_of_independent_blocks() {
    let (record, full) = (zeros(100), zeros(65_525));
    assert_eq!(full.len(), 64 << 10);
    let stored = lz4_stored_block(&record);
    let (first, second) = (lz4_stored_block(&record[..9]), lz4_stored_block(&record[9..]));
    let ending = |record: &[u8], last_match, literals| {
        let block = lz4_block(&lz4_sequences(record, last_match, literals));
        lz4_frame(&INDEPENDENT, &[&block, END_MARK])
    };
    let legacy = [&[0x02, 0x21, 0x4c, 0x18], &lz4_block(&lz4_sequences(&record, 4, 5))[..]];
    let two = [first.as_slice(), &second].map(|it| lz4_frame(&INDEPENDENT, &[it, END_MARK]));
    // With the content's size, and checksums of it and of each block.
    let with_options =
        b"\x04\x22\x4d\x18\x7c\x40\x07\x00\x00\x00\x00\x00\x00\x00\xbf\x07\x00\x00\x80\
        \x0c\x00\x00\x00\x01\x00\x00\x81\x84\x1b\x58\x00\x00\x00\x00\x81\x84\x1b\x58";
    assert_verdicts(
        Lz4,
        &[
            lz4_frame(&INDEPENDENT, &[&first, &second, END_MARK]),
            lz4_frame(&BLOCKS_OF_4_MIB, &[&stored, END_MARK]),
            with_options.to_vec(),
            ending(&record, 4, 5),
            ending(&full, 7, 5),
            encoded(Lz4, 300_000).to_vec(),
        ],
        &[
            ("linked blocks", lz4_frame(&LINKED, &[&stored, END_MARK])),
            ("the legacy format", legacy.concat()),
            ("no end mark", lz4_frame(&INDEPENDENT, &[&stored])),
            ("half an end mark", lz4_frame(&INDEPENDENT, &[&stored, &[0, 0]])),
            ("a bad header checksum", lz4_frame(&[0x60, 0x40, 0], &[&stored, END_MARK])),
            ("two frames", two.concat()),
            ("a match at the end", ending(&record, 4, 0)),
            ("too few last literals", ending(&record, 4, 4)),
            ("a late match in a full block", ending(&full, 6, 5)),
        ],
    );
}

#[test]
fn gzip_may_not_reach_before_its_start_or_be_mostly_empty_members() {
    let sound = encoded(Gzip, 100);
    let (header, trailer) = (&sound[..10], &sound[sound.len() - 8..]);
    let named = [&header[..3], &[0x1c], &header[4..], b"\x02\0xyname\0comment\0", &sound[10..]];
    let empty = [header, &[3, 0], &[0; 8]].concat();
    // Deflated against a dictionary of zeros.
    let reaching = b"\xbb\xc6\x08\x24\x18\x4f\x30\xd2\xc5\x32\x00";
    let many = [&empty.repeat(45_000), &sound[..]].concat();
    let long = encoded(Gzip, 300_000);
    assert_verdicts(
        Gzip,
        &[named.concat(), [&empty, &long[..], &empty].concat(), long.to_vec()],
        &[
            ("a distance before the start", [header, reaching, trailer].concat()),
            ("more empty members than Java has stack for", many),
            ("a short trailer", sound[..sound.len() - 1].to_vec()),
            ("a bad checksum", damaged(&sound, sound.len() - 8, &[0; 4]).to_vec()),
            ("a bad length", damaged(&sound, sound.len() - 4, &[9]).to_vec()),
        ],
    );
}

#[test]
fn snappy_length_has_five_bytes_at_most() {
    let block = snap::raw::Encoder::new().compress_vec(&zeros(100)).unwrap();
    let padded = |count| [&[block[0] | 0x80], &vec![0x80; count][..], &[0], &block[1..]].concat();
    assert_verdicts(Snappy, &[padded(3)], &[("six bytes", padded(4))]);
}

#[test]
fn zstd_must_keep_to_a_window_of_128_mib_at_most() {
    let frame = |window_log: u8, content: &[u8]| {
        let last_stored_block = ((content.len() as u32) << 3 | 1).to_le_bytes();
        let header = [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
        [&header, &last_stored_block[..3], content].concat()
    };
    let letters: String = std::iter::repeat_with(fastrand::alphabetic).take(900).collect();
    let far_apart = batch(&[&[&*letters, &"a".repeat(20_000), &letters].concat()]);
    let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
    for block in far_apart[at::RECORDS..].chunks(1000) {
        encoder.write_all(block).and_then(|()| encoder.flush()).unwrap();
    }
    let (streamed, record) = (encoder.finish().unwrap(), zeros(100));
    let two = |window_log| [frame(10, &record[..9]), frame(window_log, &record[9..])].concat();
    assert_verdicts(
        Zstd,
        &[frame(27, &record), two(10), streamed.clone(), encoded(Zstd, 300_000).to_vec()],
        &[
            ("a window of 256 MiB", frame(28, &record)),
            ("such a window in a second frame", two(28)),
            ("a block larger than the window", frame(10, &zeros(2000))),
            ("a block over 128 KiB", frame(21, &zeros(200_000))),
            ("a match beyond the window", damaged(&streamed, 5, &[0]).to_vec()),
        ],
    );
}
