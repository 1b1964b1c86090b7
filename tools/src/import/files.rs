//! Lists directories, and reads the names that Kafka gives its files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use tailrace_engine::Offset;

use super::error::During;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub is_dir: bool,
    pub size_bytes: u64,
    pub modified: SystemTime,
}

/// By name. Links are followed.
pub type Listing = BTreeMap<String, Entry>;

pub fn list(dir: &Path) -> Result<Listing> {
    let mut listing = Listing::new();
    for entry in fs::read_dir(dir).during("list", dir)? {
        let entry = entry.during("list", dir)?;
        let path = entry.path();
        let about = fs::metadata(&path).during("read", &path)?;
        let modified = about.modified().during("read", &path)?;
        listing.insert(
            entry.file_name().to_string_lossy().into_owned(),
            Entry { is_dir: about.is_dir(), size_bytes: about.len(), modified },
        );
    }
    Ok(listing)
}

/// `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).during("read", path),
    }
}

pub fn parse_offset(digits: &str) -> Option<Offset> {
    let is_offset = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_offset).map(Offset)
}

/// The files that are named by an offset and `extension`, in order.
pub fn numbered(listing: &Listing, extension: &str) -> Vec<(Offset, Entry)> {
    let parse = |(name, entry): (&String, &Entry)| {
        let (digits, _) = name.split_once('.').filter(|it| it.1 == extension)?;
        Some((parse_offset(digits)?, *entry))
    };
    listing.iter().filter_map(parse).collect()
}

pub fn path_of(dir: &Path, offset: Offset, extension: &str) -> PathBuf {
    dir.join(format!("{:020}.{extension}", offset.0))
}
