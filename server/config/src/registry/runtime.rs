//! Settings for the Java broker's machinery, and for metrics and quotas.

use super::key::settings;
use crate::setting::{boolean, class, int, list, long, string};

settings! {
    "Kafka's own tests", NoEffect("it exists for Kafka's own tests") => {
        long("internal.metadata.delete.delay.millis", "60000");
        int("internal.metadata.log.segment.bytes", "");
        int("internal.metadata.max.batch.size.in.bytes", "8388608");
        int("internal.segment.bytes", "").topic_only();
        long("server.max.startup.time.ms", "9223372036854775807").min(0);
        boolean("unstable.api.versions.enable", "false");
        boolean("unstable.feature.versions.enable", "false");
    }

    "Threads and queues",
    NoEffect("it tunes the Java broker; see tailrace.cores and tailrace.memory.bytes") => {
        int("background.threads", "10").min(1).cluster_wide();
        int("delete.records.purgatory.purge.interval.requests", "1");
        int("fetch.purgatory.purge.interval.requests", "1000");
        int("num.io.threads", "8").min(1).cluster_wide();
        int("num.network.threads", "3").min(1).cluster_wide();
        int("num.recovery.threads.per.data.dir", "2").min(1).cluster_wide();
        int("producer.id.expiration.check.interval.ms", "600000").min(1);
        int("producer.purgatory.purge.interval.requests", "1000");
        long("queued.max.request.bytes", "-1");
        int("queued.max.requests", "500").min(1);
        int("share.fetch.purgatory.purge.interval.requests", "1000");
    }

    "Java plug-ins", NoEffect("Java plug-ins cannot be loaded") => {
        class("client.quota.callback.class", "");
        list("kafka.metrics.reporters", "");
        list("metric.reporters", "org.apache.kafka.common.metrics.JmxReporter").cluster_wide();
    }

    "Java metrics", NoEffect("metrics are served at /metrics, on tailrace.http.listener") => {
        int("kafka.metrics.polling.interval.secs", "10").min(1);
        int("metrics.num.samples", "2").min(1);
        string("metrics.recording.level", "INFO");
        long("metrics.sample.window.ms", "30000").min(1);
        int("telemetry.max.bytes", "1048576").min(1);
    }

    "Connection and controller quotas",
    NoEffect("this version does not limit the rate of topic changes or of new connections") => {
        int("controller.quota.window.num", "11").min(1);
        int("controller.quota.window.size.seconds", "1").min(1);
        int("max.connection.creation.rate", "2147483647").min(0).cluster_wide();
    }

    "Quota samples",
    NoEffect("a quota keeps no samples, and its burst is quota.window.size.seconds") => {
        int("quota.window.num", "11").min(1);
    }
}
