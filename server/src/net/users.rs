//! The SCRAM users who have connections on one shard, so that deleting a user ends those.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use tailrace_metadata::Image;
use tokio::sync::SetOnce;

use crate::security::auth::ScramUser;

/// Shared by one user's connections. It is set once the user's credential is gone.
pub type Deleted = Rc<SetOnce<()>>;

#[derive(Default)]
pub struct Users {
    /// At most one entry for each credential.
    present: RefCell<BTreeMap<ScramUser, Weak<SetOnce<()>>>>,
    /// The version of the metadata that has all of them.
    checked: Cell<Option<u64>>,
}

impl Users {
    /// Notes a login, which may have been proven against metadata older than `image`.
    pub fn enter(&self, user: ScramUser, image: &Image) -> Deleted {
        if !user.exists_in(image.credentials()) {
            return Rc::new(SetOnce::new_with(Some(())));
        }
        let mut present = self.present.borrow_mut();
        let entry = present.entry(user).or_default();
        let deleted = entry.upgrade().unwrap_or_default();
        *entry = Rc::downgrade(&deleted);
        deleted
    }

    /// Tells the connections of each user whom `image` lacks.
    pub fn follow(&self, image: &Image) {
        if self.checked.replace(Some(image.version())) == Some(image.version()) {
            return;
        }
        self.present.borrow_mut().retain(|user, deleted| {
            let Some(deleted) = deleted.upgrade() else { return false };
            let exists = user.exists_in(image.credentials());
            if !exists {
                let _ = deleted.set(());
            }
            exists
        });
    }
}
