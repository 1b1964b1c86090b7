/* A librdkafka group member. support/members.py describes its arguments and its output. */

#include <signal.h>

#include "client.h"

static volatile sig_atomic_t stopping;

static void stop(int signal_number) { stopping = signal_number; }

static void rebalance(rd_kafka_t *client, rd_kafka_resp_err_t event,
                      rd_kafka_topic_partition_list_t *partitions, void *opaque) {
    (void)opaque;
    int assigned = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    fputs(assigned ? "assigned" : "revoked", stdout);
    for (int i = 0; i < partitions->cnt; i++) printf(" %d", partitions->elems[i].partition);
    putchar('\n');
    if (strcmp(rd_kafka_rebalance_protocol(client), "COOPERATIVE") == 0) {
        rd_kafka_error_t *error = assigned ? rd_kafka_incremental_assign(client, partitions)
                                           : rd_kafka_incremental_unassign(client, partitions);
        if (error) fail(rd_kafka_error_string(error));
    } else {
        check(rd_kafka_assign(client, assigned ? partitions : NULL));
    }
}

int main(int argc, char **argv) {
    if (argc < 5) fail("usage: member BOOTSTRAP TOPIC GROUP SESSION_MS [KEY=VALUE]...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    set(conf, "bootstrap.servers", argv[1]);
    set(conf, "group.id", argv[3]);
    int is_classic = 1;
    for (int i = 5; i < argc; i++) is_classic &= strcmp(argv[i], "group.protocol=consumer") != 0;
    /* Otherwise the broker decides these. */
    if (is_classic) {
        set(conf, "session.timeout.ms", argv[4]);
        set(conf, "heartbeat.interval.ms", "500");
    }
    set(conf, "auto.commit.interval.ms", "500");
    set(conf, "auto.offset.reset", "earliest");
    set(conf, "reconnect.backoff.max.ms", "1000");
    /* By default an offset may be committed before its record is printed. */
    set(conf, "enable.auto.offset.store", "false");
    for (int i = 5; i < argc; i++) set_pair(conf, argv[i]);
    rd_kafka_conf_set_rebalance_cb(conf, rebalance);
    rd_kafka_t *client = start(RD_KAFKA_CONSUMER, conf);
    rd_kafka_poll_set_consumer(client);

    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, argv[2], RD_KAFKA_PARTITION_UA);
    check(rd_kafka_subscribe(client, topics));
    signal(SIGTERM, stop);
    while (!stopping) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(client, 500);
        if (!message) continue;
        if (message->err == RD_KAFKA_RESP_ERR__FATAL) fail(rd_kafka_message_errstr(message));
        if (message->err) {
            fprintf(stderr, "%s\n", rd_kafka_message_errstr(message));
        } else {
            printf("record %d %lld %.*s\n", message->partition, (long long)message->offset,
                   (int)message->len, (const char *)message->payload);
            rd_kafka_offset_store(message->rkt, message->partition, message->offset);
        }
        rd_kafka_message_destroy(message);
    }
    check(rd_kafka_consumer_close(client));
}
