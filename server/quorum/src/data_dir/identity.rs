//! The identity file: whose directory this is, and which others belong with it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tailrace_metadata::{NodeId, format_id, parse_id};
use uuid::Uuid;

use super::error::Problem;
use super::lock::Lock;

/// That of a directory which may hold a journal. It has the same keys as the others.
const JOURNAL_VERSION: u8 = 3;
const VERSION_KEY: &str = "format.version";
pub const IDENTITY_NAME: &str = "tailrace.identity";
pub const UNFINISHED_NAME: &str = "tailrace.identity.tmp";
const MAX_IDENTITY_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub node: NodeId,
    pub cluster_id: String,
    pub directory_id: Uuid,
    /// Whether the metadata store has been created here.
    pub formed: bool,
    /// The directory that holds the metadata store, if this one does not.
    pub store: Option<Uuid>,
    /// In the store's directory: the others that may hold partitions, and where each was last seen.
    pub members: BTreeMap<Uuid, String>,
    pub may_hold_journals: bool,
}

impl Identity {
    pub fn read(dir: &Path) -> Result<Option<Self>, Problem> {
        read_file(dir)?.map(|bytes| Self::parse(&bytes)).transpose()
    }

    fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let text = &String::from_utf8_lossy(bytes);
        // The version comes first, because a newer format may have other keys.
        let version = value(text, VERSION_KEY, |v| v.parse().ok().filter(|v: &u32| *v > 0))?;
        if version > JOURNAL_VERSION.into() {
            return Err(Problem::NewerFormat(version));
        }
        let member = |line: &str| {
            let parsed =
                line.split_once(' ').and_then(|(id, path)| Some((parse_id(id)?, path.to_owned())));
            parsed.ok_or_else(|| Problem::Damaged("a member is not valid".into()))
        };
        let members = text.lines().filter_map(|line| line.strip_prefix("member=")).map(member);
        let is_member = text.lines().any(|line| line.starts_with("store.id="));
        Ok(Self {
            node: value(text, "node.id", |v| v.parse().ok().map(NodeId))?,
            cluster_id: value(text, "cluster.id", |v| parse_id(v).map(format_id))?,
            directory_id: value(text, "directory.id", parse_id)?,
            formed: value(text, "formed", |v| v.parse().ok())?,
            store: is_member.then(|| value(text, "store.id", parse_id)).transpose()?,
            members: members.collect::<Result<_, _>>()?,
            may_hold_journals: version == u32::from(JOURNAL_VERSION),
        })
    }

    /// The oldest that is safe, so that as many releases as possible can open the directory.
    fn version(&self) -> u8 {
        if self.may_hold_journals {
            // A release that knows no journals would start without the records in them.
            JOURNAL_VERSION
        } else if self.store.is_some() || !self.members.is_empty() {
            // A release that knows one directory must refuse a set, whose partitions it would make anew.
            2
        } else {
            1
        }
    }

    /// Durably changes that field of the identity in `dir`, if it has one.
    ///
    /// Only the version's digit differs, and it is written in place. That cannot be torn, takes one sync,
    /// and needs no room on a full disk.
    pub fn set_may_hold_journals(dir: &Path, may_hold_journals: bool) -> Result<(), Problem> {
        let Some(bytes) = read_file(dir)? else { return Ok(()) };
        let digit = b'0' + Self { may_hold_journals, ..Self::parse(&bytes)? }.version();
        let key = format!("{VERSION_KEY}=");
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let before = lines.clone().take_while(|line| !line.starts_with(key.as_bytes()));
        let line = lines.find(|line| line.starts_with(key.as_bytes())).expect("it was parsed");
        let position = before.map(<[u8]>::len).sum::<usize>() + line.trim_ascii_end().len() - 1;
        let overwrite = || {
            let file = File::options().write(true).open(dir.join(IDENTITY_NAME))?;
            if bytes[position] != digit {
                file.write_all_at(&[digit], position as u64)?;
            }
            // In any case, since the last process may have died between these two calls.
            file.sync_data()
        };
        overwrite().map_err(|error| Problem::Io("written", error))
    }

    pub fn write(&self, dir: &Path, lock: &Lock) -> Result<(), Problem> {
        let Self { node, cluster_id, directory_id, formed, store, members, .. } = self;
        let version = self.version();
        let directory_id = format_id(*directory_id);
        let mut text = format!(
            "format.version={version}\nnode.id={node}\ncluster.id={cluster_id}\n\
             directory.id={directory_id}\nformed={formed}\n"
        );
        text.extend(store.map(|id| format!("store.id={}\n", format_id(id))));
        text.extend(members.iter().map(|(&id, path)| format!("member={} {path}\n", format_id(id))));
        let replace = || {
            let mut file = File::create(dir.join(UNFINISHED_NAME))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(dir.join(UNFINISHED_NAME), dir.join(IDENTITY_NAME))?;
            lock.sync()
        };
        replace().map_err(|error| Problem::Io("written", error))
    }
}

fn read_file(dir: &Path) -> Result<Option<Vec<u8>>, Problem> {
    let mut bytes = Vec::new();
    let read = File::open(dir.join(IDENTITY_NAME))
        .and_then(|file| file.take(MAX_IDENTITY_BYTES).read_to_end(&mut bytes));
    match read {
        Ok(_) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Problem::Io("read", error)),
    }
}

fn value<T>(text: &str, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Problem> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
        .and_then(parse)
        .ok_or_else(|| Problem::Damaged(format!("{key} is missing or not valid")))
}

/// A path as a member's line has it: absolute, and on one line.
pub fn recorded(path: &Path) -> String {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute.components().as_path().to_string_lossy().replace(['\n', '\r'], "?")
}
