//! The settings of tiered storage: ours, Kafka's, and those of Aiven's plug-in that name a store.

use super::key::{Key, TopicKey, settings};
use super::rules;
use crate::setting::{boolean, double, int, long, password, string};

settings! {
    "Tiered storage", Honoured => {
        pub REMOTE_SYSTEM_ENABLE: Key<bool> =
            boolean("remote.log.storage.system.enable", "false")
            .help("Whether topics may be tiered. It needs a store, and both belong on every node.");
        pub REMOTE_URL: Key<String> =
            string("tailrace.remote.url", "").rule(rules::store_url).lenient()
            .help("The store: `s3://BUCKET/PREFIX`, or `file:///PATH` that every broker shares.");
        pub REMOTE_ENDPOINT: Key<String> =
            string("tailrace.remote.endpoint", "").rule(rules::http_url).lenient()
            .help("The URL of an S3 service other than Amazon's.");
        pub REMOTE_TIMEOUT_MS: Key<u64> = long("tailrace.remote.timeout.ms", "30000").min(1)
            .help("How long a request to the store may take, or a download may stall.");
        pub REMOTE_INSTANCE_CREDENTIALS: Key<bool> =
            boolean("tailrace.remote.instance.credentials", "false")
            .help("Whether the cloud's instance metadata service is asked, when there are no other credentials.");
        pub REMOTE_COPY_RATE: Key<u64> =
            long("remote.log.manager.copy.max.bytes.per.second", "9223372036854775807").min(1)
            .live().help("Bytes a second that a broker uploads to the store.");
        pub REMOTE_FETCH_RATE: Key<u64> =
            long("remote.log.manager.fetch.max.bytes.per.second", "9223372036854775807").min(1)
            .live().help("Bytes a second that a broker reads from the store.");
        pub REMOTE_TASK_INTERVAL_MS: Key<u64> =
            long("remote.log.manager.task.interval.ms", "30000").min(1)
            .help("The longest time between looks for segments to upload or to remove.");
        pub REMOTE_TASK_RETRY_BACKOFF_MS: Key<u64> =
            long("remote.log.manager.task.retry.backoff.ms", "500").min(1)
            .help("The first pause after the store fails.");
        pub REMOTE_TASK_RETRY_BACKOFF_MAX_MS: Key<u64> =
            long("remote.log.manager.task.retry.backoff.max.ms", "30000").min(1)
            .help("The longest such pause.");
    }

    "Tiered topics", Honoured => {
        pub REMOTE_STORAGE_ENABLE: TopicKey<bool> =
            boolean("remote.storage.enable", "false").topic_only()
            .help("Whether sealed segments go to the store. A compacted topic cannot be tiered.");
        pub LOCAL_RETENTION_MS: TopicKey<i64> =
            long("log.local.retention.ms", "-2").min(-2).topic("local.retention.ms")
            .help("The age at which an uploaded segment leaves the disk. -2 is `retention.ms`, -1 never.");
        pub LOCAL_RETENTION_BYTES: TopicKey<i64> =
            long("log.local.retention.bytes", "-2").min(-2).topic("local.retention.bytes")
            .help("The same by a partition's size on disk. -2 is `retention.bytes`, -1 no limit.");
        pub REMOTE_LOG_COPY_DISABLE: TopicKey<bool> =
            boolean("remote.log.copy.disable", "false").topic_only()
            .help("Stops uploads. What is in the store can still be read.");
        pub REMOTE_LOG_DELETE_ON_DISABLE: TopicKey<bool> =
            boolean("remote.log.delete.on.disable", "false").topic_only()
            .help("Allows tiering to be turned off, which deletes what the topic has in the store.");
    }

    "Keys of Aiven's tiered storage plug-in", Honoured => {
        pub RSM_BUCKET: Key<String> = string("rsm.config.storage.s3.bucket.name", "").lenient()
            .help("The bucket, unless `tailrace.remote.url` is set.");
        pub RSM_ROOT: Key<String> = string("rsm.config.storage.root", "").lenient()
            .help("A directory as the store, unless that URL or the bucket is set.");
        pub RSM_PREFIX: Key<String> = string("rsm.config.key.prefix", "").lenient()
            .help("The folder within that bucket or directory.");
        pub RSM_ENDPOINT: Key<String> =
            string("rsm.config.storage.s3.endpoint.url", "").lenient()
            .help("The S3 service, unless `tailrace.remote.endpoint` is set.");
        pub RSM_REGION: Key<String> = string("rsm.config.storage.s3.region", "").lenient()
            .help("The bucket's region.");
        pub RSM_PATH_STYLE: Key<String> =
            string("rsm.config.storage.s3.path.style.access.enabled", "").lenient()
            .help("`true` puts the bucket in a request's path, and `false` in its host name.");
        pub RSM_KEY_ID: Key<String> = password("rsm.config.storage.aws.access.key.id")
            .help("With the secret key, the credentials, in place of the `AWS_*` variables.");
        pub RSM_SECRET_KEY: Key<String> =
            password("rsm.config.storage.aws.secret.access.key").help("The secret key.");
    }

    "Tiered storage plug-ins",
    NoEffect("tiered storage is built in, and reads no object that a plug-in wrote; name the store in tailrace.remote.url") => {
        string("remote.log.storage.manager.class.name", "");
        string("remote.log.storage.manager.class.path", "");
        string("remote.log.storage.manager.impl.prefix", "rsm.config.");
    }

    "Metadata of remote segments",
    NoEffect("the broker keeps its own record of remote segments, with no plug-in") => {
        int("remote.log.metadata.custom.metadata.max.bytes", "128").min(0);
        string("remote.log.metadata.manager.class.name", "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager");
        string("remote.log.metadata.manager.class.path", "");
        string("remote.log.metadata.manager.impl.prefix", "rlmm.config.");
        string("remote.log.metadata.manager.listener.name", "");
    }

    "Threads of tiered storage",
    NoEffect("the broker chooses how many uploads, deletions and remote reads run at once") => {
        int("remote.log.manager.copier.thread.pool.size", "10").min(1).cluster_wide();
        int("remote.log.manager.expiration.thread.pool.size", "10").min(1).cluster_wide();
        int("remote.log.manager.follower.thread.pool.size", "2").min(1).cluster_wide();
        int("remote.log.manager.thread.pool.size", "2").min(1);
        int("remote.log.reader.max.pending.tasks", "100").min(1);
        int("remote.log.reader.threads", "10").min(1).cluster_wide();
    }

    "Cache of remote indexes", NoEffect("remote indexes are not kept on disk") => {
        long("remote.log.index.file.cache.total.size.bytes", "1073741824").min(1).cluster_wide();
        long("remote.log.index.file.cache.ttl.ms", "900000").min(-1);
    }

    "Windows of the remote throttles",
    NoEffect("the copy and fetch throttles pace bytes as they go, without sample windows") => {
        int("remote.log.manager.copy.quota.window.num", "11").min(1);
        int("remote.log.manager.copy.quota.window.size.seconds", "1").min(1);
        int("remote.log.manager.fetch.quota.window.num", "11").min(1);
        int("remote.log.manager.fetch.quota.window.size.seconds", "1").min(1);
    }

    "Waits for the store",
    NoEffect("tailrace.remote.timeout.ms and the two retry backoff keys alone time the requests to the store") => {
        int("remote.fetch.max.wait.ms", "500").min(1).cluster_wide();
        long("remote.list.offsets.request.timeout.ms", "30000").min(1).cluster_wide();
        double("remote.log.manager.task.retry.jitter", "0.2").range(0, 1);
    }

    "Delayed uploads",
    NoEffect("a segment is uploaded once it is sealed and below the last stable offset") => {
        long("log.remote.copy.lag.bytes", "-1").min(-1).topic("remote.copy.lag.bytes");
        long("log.remote.copy.lag.ms", "0").min(-1).topic("remote.copy.lag.ms");
    }

    "New replicas of tiered topics",
    NoEffect("a new replica copies what the leader has on its own disk") => {
        boolean("follower.fetch.last.tiered.offset.enable", "false").cluster_wide();
    }
}
