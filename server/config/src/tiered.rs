//! The rules that a tiered topic's settings must keep. They are Kafka's.

use super::keys::{REMOTE_LOG_COPY_DISABLE, REMOTE_LOG_DELETE_ON_DISABLE};
use super::registry::TopicKey;
use super::topic::{LOCAL_LIMITS, SAME_AS_TOTAL, Topic};

/// Whether a topic may go from `before` to `after`. A new topic starts from no overrides.
pub(super) fn check(before: &Topic, after: &Topic, has_store: bool) -> Result<(), String> {
    let why = match (before.is_tiered(), after.is_tiered()) {
        (true, false) if !after.get(REMOTE_LOG_DELETE_ON_DISABLE) => {
            "turning remote.storage.enable off deletes what the topic has in the store, so it needs \
             remote.log.delete.on.disable=true; to keep that and only stop uploads, set \
             remote.log.copy.disable=true instead"
        }
        (_, false) => return Ok(()),
        (false, true) if !has_store => {
            "remote.storage.enable needs tiered storage, which is off; start every node with \
             remote.log.storage.system.enable=true and a store in tailrace.remote.url"
        }
        _ if after.has_policy("compact") => {
            "a compacted topic cannot be tiered: remote.storage.enable=true needs a cleanup.policy \
             without compact"
        }
        _ => return LOCAL_LIMITS.into_iter().try_for_each(|keys| check_limit(after, keys)),
    };
    Err(why.to_owned())
}

fn check_limit(topic: &Topic, [local_key, total_key]: [TopicKey<i64>; 2]) -> Result<(), String> {
    let (local, total) = (topic.get(local_key), topic.get(total_key));
    if local == SAME_AS_TOTAL || local == total.max(-1) {
        Ok(())
    } else if total >= 0 && local == -1 {
        Err(format!("{local_key} would be -1, which is no limit, above {total_key} of {total}"))
    } else if total >= 0 && local > total {
        Err(format!("{local_key} would be {local}, above {total_key} of {total}"))
    } else if topic.get(REMOTE_LOG_COPY_DISABLE) {
        Err(format!(
            "with remote.log.copy.disable=true new records stay on disk, so {local_key} must be \
             -2 or equal {total_key} of {total}, not {local}"
        ))
    } else {
        Ok(())
    }
}
