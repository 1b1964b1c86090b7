//! The names under which the HTTP listener answers.

use super::Settings;
use super::setting::items;

impl Settings {
    /// `tailrace.http.allowed.hosts`
    pub fn http_allowed_hosts(&self) -> Vec<String> {
        let list = self.layers.optional::<String>("tailrace.http.allowed.hosts");
        items(&list.unwrap_or_default()).map(str::to_owned).collect()
    }
}
