//! Cuts the input into lines, as Unix or Windows writes them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};

const LINE_BYTES_MAX: usize = 64 << 20;
const READ_BYTES: usize = 1 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Lines {
    input: BufReader<File>,
    line: Vec<u8>,
    read_bytes: u64,
}

impl Lines {
    pub fn new(file: File) -> Lines {
        Lines { input: BufReader::with_capacity(READ_BYTES, file), line: Vec::new(), read_bytes: 0 }
    }

    /// The next line, without its end.
    pub fn read(&mut self) -> Result<Option<&[u8]>> {
        let is_first = self.read_bytes == 0;
        let limit_bytes = BYTE_ORDER_MARK.len() + LINE_BYTES_MAX + b"\r\n".len();
        self.line.clear();
        let mut input = self.input.by_ref().take(limit_bytes as u64);
        self.read_bytes += input.read_until(b'\n', &mut self.line)? as u64;
        let mut line = &self.line[..];
        if is_first {
            ensure!(
                !matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
                "it starts as UTF-16 does: save it as UTF-8, or give raw bytes through --from-json"
            );
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            return Ok(None);
        }
        line = line.strip_suffix(b"\n").unwrap_or(line);
        line = line.strip_suffix(b"\r").unwrap_or(line);
        ensure!(line.len() <= LINE_BYTES_MAX, "it is longer than 64 MiB");
        Ok(Some(line))
    }

    /// Whether the next line can be read without waiting.
    pub fn has_more_ready(&self) -> bool {
        self.input.buffer().contains(&b'\n')
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes
    }
}
