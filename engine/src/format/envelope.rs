//! What the checkpoint and the manifest have around their fields: a magic, a version and a CRC-32C.

use std::path::Path;

use bytes::{Buf, BufMut};
use tailrace_runtime::Disk;

use crate::error::{Error, Result};

/// One kind of file.
pub struct Envelope {
    /// For messages.
    pub what: &'static str,
    pub magic: &'static [u8; 4],
    pub version: u16,
}

impl Envelope {
    /// The whole file, with the fields that `put` adds.
    pub fn seal(&self, put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut bytes = self.magic.to_vec();
        bytes.put_u16(self.version);
        put(&mut bytes);
        bytes.put_u32(crc_fast::crc32_iscsi(&bytes));
        bytes
    }

    /// `None` if there is no such file. It blocks.
    pub fn read<T>(
        &self,
        disk: &Disk,
        path: &Path,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(bytes) = disk.read_file(path)? else { return Ok(None) };
        let damaged = || Error::corrupt(path, 0, format!("this is not a whole {}", self.what));
        let (content, crc) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let sound = crc_fast::crc32_iscsi(content) == u32::from_be_bytes(*crc);
        let mut body = content.strip_prefix(self.magic).filter(|_| sound).ok_or_else(damaged)?;
        match body.try_get_u16() {
            Ok(version) if version > self.version => {
                Err(Error::NewerFormat { path: path.to_owned(), version })
            }
            Ok(version) if version == self.version => decode(body).map(Some).ok_or_else(damaged),
            _ => Err(damaged()),
        }
    }
}
