/* librdkafka's writer and tailing reader. support/workload.py describes their commands and lines. */

#include <poll.h>

#include "client.h"

enum { TICK_MS = 20 };

static int stdin_ends_within(int timeout_ms) {
    return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, timeout_ms) > 0;
}

static void print(const char *event, const rd_kafka_message_t *message) {
    const char *value = message->payload, *space = memchr(value, ' ', message->len);
    int size = space ? (int)(space - value) : (int)message->len;
    printf("%s %d %lld %.*s\n", event, message->partition, (long long)message->offset, size, value);
}

static void delivered(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque) {
    (void)client;
    (void)opaque;
    if (message->err) {
        printf("failed partition %d %s\n", message->partition, rd_kafka_err2name(message->err));
    } else {
        print("acked", message);
    }
}

static void write_records(rd_kafka_conf_t *conf, const char *topic, int partitions,
                          const char *name, int per_tick) {
    set(conf, "enable.idempotence", "true");
    rd_kafka_conf_set_dr_msg_cb(conf, delivered);
    rd_kafka_t *client = start(RD_KAFKA_PRODUCER, conf);
    for (int number = 0; !stdin_ends_within(TICK_MS); rd_kafka_poll(client, 0)) {
        for (int i = 0; i < per_tick; i++) {
            char value[256], reason[REASON_BYTES];
            int size = snprintf(value, sizeof value, "%.64s:%d %080d", name, number, number);
            rd_kafka_resp_err_t error = rd_kafka_producev(
                client, RD_KAFKA_V_TOPIC(topic), RD_KAFKA_V_PARTITION(number % partitions),
                RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_VALUE(value, size),
                RD_KAFKA_V_END);
            if (error == RD_KAFKA_RESP_ERR__QUEUE_FULL) break;
            if (rd_kafka_fatal_error(client, reason, sizeof reason)) fail(reason);
            check(error);
            number++;
        }
    }
    rd_kafka_flush(client, -1);
    rd_kafka_destroy(client);
}

/* Reads from `next` on. Returns 1 if it has had nothing for a long time, and 0 at the end of the input. */
static int follow(rd_kafka_conf_t *conf, const char *name, int partitions, int64_t *next) {
    rd_kafka_t *client = start(RD_KAFKA_CONSUMER, conf);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client, name, NULL);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    if (!topic) fail("cannot start to read");
    for (int i = 0; i < partitions; i++) {
        if (rd_kafka_consume_start_queue(topic, i, next[i], queue)) fail("cannot start to read");
    }
    for (int idle_ms = 0; !stdin_ends_within(0);) {
        rd_kafka_poll(client, 0);
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, TICK_MS);
        idle_ms = message ? 0 : idle_ms + TICK_MS;
        if (idle_ms >= 30000) return 1;
        if (!message) continue;
        int partition = message->partition;
        if (message->err) {
            printf("failed partition %d %s\n", partition, rd_kafka_message_errstr(message));
        } else {
            print("read", message);
            next[partition] = message->offset + 1;
        }
        if (message->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET) {
            stdin_ends_within(10 * TICK_MS);
            rd_kafka_consume_stop(topic, partition);
            rd_kafka_consume_start_queue(topic, partition, next[partition], queue);
        }
        rd_kafka_message_destroy(message);
    }
    return 0;
}

/* After many failures a consumer of 2.14 can stop connecting for good, so a new one goes on in its place. */
static void tail(rd_kafka_conf_t *conf, const char *name, int partitions) {
    set(conf, "check.crcs", "true");
    set(conf, "auto.offset.reset", "error");
    int64_t *next = calloc(partitions, sizeof *next);
    if (!next) fail("cannot start to read");
    while (follow(rd_kafka_conf_dup(conf), name, partitions, next)) fputs("starting again\n", stderr);
}

int main(int argc, char **argv) {
    int writing = argc == 7 && strcmp(argv[1], "write") == 0;
    int tailing = argc == 5 && strcmp(argv[1], "tail") == 0;
    if (!writing && !tailing) fail("usage: workload write|tail BOOTSTRAP TOPIC PARTITIONS ...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    set(conf, "bootstrap.servers", argv[2]);
    set_from_environment(conf);
    if (writing) write_records(conf, argv[3], atoi(argv[4]), argv[5], atoi(argv[6]));
    if (tailing) tail(conf, argv[3], atoi(argv[4]));
    return 0;
}
