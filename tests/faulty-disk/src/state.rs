//! The faulty disk's files and directories, each as programs see it and as the platter has it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use tailrace_runtime::DirEntry;

/// Far smaller than a real sector, so that short tests tear headers and index entries too.
const SECTOR_BYTES: usize = 128;

pub type NodeId = usize;

pub struct Tree(Vec<Node>);

enum Node {
    File(FileNode),
    Dir(DirNode),
}

#[derive(Default)]
pub struct FileNode {
    seen: Vec<u8>,
    durable: Vec<u8>,
    pub handles: usize,
}

/// As `Vec::resize` with zeros, which an unoptimised build does a byte at a time.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

type Names = BTreeMap<String, NodeId>;

#[derive(Default)]
struct DirNode {
    seen: Names,
    durable: Names,
    unsynced: Vec<Change>,
}

/// One atomic change: a creation links, a removal unlinks, and a rename does both.
struct Change {
    unlink: Option<String>,
    link: Option<(String, NodeId)>,
}

impl Change {
    fn apply(&self, names: &mut Names) {
        self.unlink.iter().for_each(|name| _ = names.remove(name));
        names.extend(self.link.clone());
    }
}

impl FileNode {
    pub fn len(&self) -> usize {
        self.seen.len()
    }

    pub fn is_dirty(&self) -> bool {
        self.seen != self.durable
    }

    pub fn set_len(&mut self, len: usize) {
        resize(&mut self.seen, len);
    }

    pub fn read(&self, buffer: &mut [u8], position: usize) -> usize {
        let available = self.seen.get(position..).unwrap_or_default();
        let len = available.len().min(buffer.len());
        buffer[..len].copy_from_slice(&available[..len]);
        len
    }

    pub fn write(&mut self, bytes: &[u8], position: usize) {
        self.set_len(self.len().max(position + bytes.len()));
        self.seen[position..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Settles on a mixture of the two versions, with `len` bytes.
    fn settle(&mut self, len: usize, rng: &mut fastrand::Rng) {
        let chance = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        resize(&mut self.durable, len);
        for (old, new) in self.durable.chunks_mut(SECTOR_BYTES).zip(self.seen.chunks(SECTOR_BYTES))
        {
            if rng.f64() < chance {
                let len = old.len().min(new.len());
                old[..len].copy_from_slice(&new[..len]);
            }
        }
        self.seen.clone_from(&self.durable);
    }

    pub fn lose_unsynced(&mut self, rng: &mut fastrand::Rng) {
        self.settle(self.len(), rng);
    }

    fn power_cut(&mut self, rng: &mut fastrand::Rng) {
        if self.is_dirty() {
            let (old, new) = (self.durable.len(), self.seen.len());
            let len = [old, new, rng.usize(old.min(new)..=old.max(new))][rng.usize(..3)];
            self.settle(len, rng);
        }
    }
}

impl Tree {
    pub fn new() -> Tree {
        Tree(vec![Node::Dir(DirNode::default())])
    }

    pub fn find(&self, path: &Path) -> io::Result<NodeId> {
        path.iter().skip(1).try_fold(0, |node, name| match &self.0[node] {
            Node::Dir(dir) => {
                Ok(*dir.seen.get(&*name.to_string_lossy()).ok_or(io::ErrorKind::NotFound)?)
            }
            Node::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        })
    }

    pub fn file(&mut self, node: NodeId) -> io::Result<&mut FileNode> {
        match &mut self.0[node] {
            Node::File(file) => Ok(file),
            Node::Dir(_) => Err(io::ErrorKind::IsADirectory.into()),
        }
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let Node::Dir(dir) = &self.0[self.find(dir)?] else {
            return Err(io::ErrorKind::NotADirectory.into());
        };
        let entry = |(name, &node): (&String, &NodeId)| match &self.0[node] {
            Node::File(file) => DirEntry {
                name: name.clone(),
                is_dir: false,
                size_bytes: file.len() as u64,
                modified_ms: None,
            },
            Node::Dir(_) => {
                DirEntry { name: name.clone(), is_dir: true, size_bytes: 0, modified_ms: None }
            }
        };
        Ok(dir.seen.iter().map(entry).collect())
    }

    pub fn used_bytes(&self, node: NodeId) -> u64 {
        match &self.0[node] {
            Node::File(file) => file.len() as u64,
            Node::Dir(dir) => dir.seen.values().map(|&child| self.used_bytes(child)).sum(),
        }
    }

    fn change(&mut self, beside: &Path, change: Change) -> io::Result<()> {
        let parent = self.find(beside.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        let Node::Dir(dir) = &mut self.0[parent] else {
            return Err(io::ErrorKind::NotADirectory.into());
        };
        change.apply(&mut dir.seen);
        dir.unsynced.push(change);
        Ok(())
    }

    pub fn create(&mut self, path: &Path, is_dir: bool) -> io::Result<NodeId> {
        let node = self.0.len();
        self.change(path, Change { unlink: None, link: Some((name_of(path), node)) })?;
        self.0.push(if is_dir {
            Node::Dir(DirNode::default())
        } else {
            Node::File(FileNode::default())
        });
        Ok(node)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if from.parent() != to.parent() {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        let link = Some((name_of(to), self.find(from)?));
        self.change(from, Change { unlink: Some(name_of(from)), link })
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.find(path)?;
        self.change(path, Change { unlink: Some(name_of(path)), link: None })
    }

    pub fn sync(&mut self, node: NodeId) {
        match &mut self.0[node] {
            Node::File(file) => file.durable.clone_from(&file.seen),
            Node::Dir(dir) => {
                dir.durable.clone_from(&dir.seen);
                dir.unsynced.clear();
            }
        }
    }

    pub fn power_cut(&mut self, rng: &mut fastrand::Rng) {
        for node in &mut self.0 {
            match node {
                Node::File(file) => file.power_cut(rng),
                Node::Dir(dir) => {
                    for change in dir.unsynced.drain(..).filter(|_| rng.bool()) {
                        change.apply(&mut dir.durable);
                    }
                    dir.seen.clone_from(&dir.durable);
                }
            }
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
