//! The honoured settings of the scrubber, the watch on disks and the HTTP listener.

use super::key::{Key, settings};
use super::rules;
use crate::address::is_name;
use crate::setting::{items, list, long, string};

settings! {
    "Scrubbing", Honoured => {
        pub SCRUB_BYTES_PER_SECOND: Key<u64> =
            long("tailrace.scrub.bytes.per.second", "16777216").min(0)
            .help("The most that the scrubber reads, over all shards. 0 turns it off.");
        pub SCRUB_INTERVAL_MS: Key<u64> = long("tailrace.scrub.interval.ms", "604800000").min(1)
            .help("How long after a segment's check it is due for the next.");
    }

    "Disks", Honoured => {
        pub DISK_STALL_TIMEOUT_MS: Key<u64> = long("tailrace.disk.stall.timeout.ms", "1000").min(100)
            .help("A directory hangs once one write has taken this long. Its partitions then get other leaders.");
    }

    "Metrics and health", Honoured => {
        pub HTTP_LISTENER: Key<String> =
            string("tailrace.http.listener", "127.0.0.1:9404").rule(rules::address_or_none)
            .help("`HOST:PORT` for the status page, `/metrics`, `/healthz` and `/readyz`. Empty for none. An embedded broker serves them only if this is set.");
        pub HTTP_ALLOWED_HOSTS: Key<String> =
            list("tailrace.http.allowed.hosts", "").rule(host_names)
            .help("The names that a request's `Host` may have besides `localhost`, IP addresses and the listener's own, or `*` for any. Unset, a listener on loopback allows no others, and any other listener allows all.");
    }
}

fn host_names(value: &str) -> Result<(), &'static str> {
    let is_sound = items(value).all(|item| item == "*" || is_name(item));
    is_sound.then_some(()).ok_or("a list of host names without ports, or *")
}
