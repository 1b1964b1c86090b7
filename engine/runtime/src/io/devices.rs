//! Finds the device under a directory, so that directories on one device share its scheduler.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::device::Device;

/// The devices that one engine or broker has met.
#[derive(Default)]
pub struct Devices(Mutex<HashMap<String, Arc<Device>>>);

impl Devices {
    /// It blocks.
    pub(super) fn under(&self, dir: &Path) -> Arc<Device> {
        let name = name_under(dir).unwrap_or_else(|| UNKNOWN.to_owned());
        let mut devices = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        devices.entry(name.clone()).or_insert_with(|| Arc::new(Device::new(name))).clone()
    }
}

pub(super) const UNKNOWN: &str = "unknown";

/// A partition is named after its disk. What is not a block device is named by its numbers.
fn name_under(dir: &Path) -> Option<String> {
    let id = std::fs::metadata(dir).ok()?.dev();
    let numbers = format!("{}:{}", libc::major(id), libc::minor(id));
    let Ok(mut node) = Path::new("/sys/dev/block").join(&numbers).canonicalize() else {
        return Some(numbers);
    };
    if node.join("partition").exists() {
        node.pop();
    }
    Some(node.file_name()?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_share_a_scheduler_only_on_one_device() {
        let (devices, dirs) = (Devices::default(), [(); 2].map(|()| tempfile::tempdir().unwrap()));
        let [first, second] = dirs.each_ref().map(|dir| devices.under(dir.path()));
        assert!(Arc::ptr_eq(&first, &second));
        assert!(!Arc::ptr_eq(&first, &devices.under(Path::new("/proc"))));
    }
}
