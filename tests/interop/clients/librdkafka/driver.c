/* The librdkafka driver. support/drivers.py describes its commands and its line format. */

#include "client.h"

enum { PATIENCE_MS = 60000 };

struct bytes {
    char *data;
    size_t size;
};

/* Decodes in place. */
static struct bytes decode(char *field) {
    if (!field) fail("a record lacks a field");
    if (*field == '-') return (struct bytes){NULL, 0};
    size_t size = strlen(field) / 2;
    for (size_t i = 0; i < size; i++) {
        char digits[] = {field[2 * i + 1], field[2 * i + 2], 0};
        field[i] = (char)strtol(digits, NULL, 16);
    }
    return (struct bytes){field, size};
}

static void print(const void *data, size_t size) {
    fputs(data ? " x" : " -", stdout);
    for (size_t i = 0; data && i < size; i++) printf("%02x", ((const unsigned char *)data)[i]);
}

static void delivered(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque) {
    (void)client;
    (void)opaque;
    check(message->err);
}

static void produce(rd_kafka_conf_t *conf, const char *topic, const char *codec) {
    if (strcmp(codec, "default") != 0) set(conf, "compression.type", codec);
    rd_kafka_conf_set_dr_msg_cb(conf, delivered);
    rd_kafka_t *client = start(RD_KAFKA_PRODUCER, conf);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        struct bytes key = decode(strtok(line, " \n"));
        struct bytes value = decode(strtok(NULL, " \n"));
        rd_kafka_headers_t *headers = rd_kafka_headers_new(0);
        for (char *field; (field = strtok(NULL, " \n"));) {
            struct bytes name = decode(field);
            struct bytes content = decode(strtok(NULL, " \n"));
            check(rd_kafka_header_add(headers, name.data, name.size, content.data, content.size));
        }
        check(rd_kafka_producev(client, RD_KAFKA_V_TOPIC(topic),
                                RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                                RD_KAFKA_V_KEY(key.data, key.size),
                                RD_KAFKA_V_VALUE(value.data, value.size),
                                RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_END));
    }
    free(line);
    check(rd_kafka_flush(client, PATIENCE_MS));
    rd_kafka_destroy(client);
}

static void check_step(rd_kafka_error_t *error) {
    if (error) fail(rd_kafka_error_string(error));
}

static void send_offset(rd_kafka_t *client, const char *name, int64_t offset) {
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(offsets, name, 0)->offset = offset;
    rd_kafka_consumer_group_metadata_t *group = rd_kafka_consumer_group_metadata_new(name);
    check_step(rd_kafka_send_offsets_to_transaction(client, offsets, group, PATIENCE_MS));
    rd_kafka_consumer_group_metadata_destroy(group);
    rd_kafka_topic_partition_list_destroy(offsets);
}

/* Waits for the record, since an abort would drop it unsent. */
static void send_value(rd_kafka_t *client, const char *topic, char *value) {
    check(rd_kafka_producev(client, RD_KAFKA_V_TOPIC(topic),
                            RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                            RD_KAFKA_V_VALUE(value, strlen(value)), RD_KAFKA_V_END));
    check(rd_kafka_flush(client, PATIENCE_MS));
}

static void transact(rd_kafka_conf_t *conf, const char *name) {
    set(conf, "transactional.id", name);
    rd_kafka_conf_set_dr_msg_cb(conf, delivered);
    rd_kafka_t *client = start(RD_KAFKA_PRODUCER, conf);
    /* Otherwise the first record waits a second for the topic's metadata. */
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client, name, NULL);
    if (!topic) check(rd_kafka_last_error());
    check_step(rd_kafka_init_transactions(client, PATIENCE_MS));
    check_step(rd_kafka_begin_transaction(client));
    for (char step[16], word[64]; scanf("%15s", step) == 1;) {
        int committing = strcmp(step, "commit") == 0;
        if (committing || strcmp(step, "abort") == 0) {
            check_step(committing ? rd_kafka_commit_transaction(client, PATIENCE_MS)
                                  : rd_kafka_abort_transaction(client, PATIENCE_MS));
            check_step(rd_kafka_begin_transaction(client));
        } else if (strcmp(step, "send") == 0 && scanf("%63s", word) == 1) {
            send_value(client, name, word);
        } else if (strcmp(step, "offset") == 0 && scanf("%63s", word) == 1) {
            send_offset(client, name, atoll(word));
        } else {
            fail("a step is not `send VALUE`, `offset NUMBER`, `commit` or `abort`");
        }
    }
    rd_kafka_topic_destroy(topic);
    rd_kafka_destroy(client);
}

static void print_message(const rd_kafka_message_t *message) {
    printf("%d %lld", message->partition, (long long)message->offset);
    print(message->key, message->key_len);
    print(message->payload, message->len);
    rd_kafka_headers_t *headers;
    if (!rd_kafka_message_headers(message, &headers)) {
        const char *name;
        const void *value;
        size_t size;
        for (size_t i = 0; !rd_kafka_header_get_all(headers, i, &name, &value, &size); i++) {
            print(name, strlen(name));
            print(value, size);
        }
    }
    putchar('\n');
}

/* The simple consumer, because rd_kafka_assign needs a group. */
static void consume(rd_kafka_conf_t *conf, const char *name, int partitions, int count) {
    set(conf, "check.crcs", "true");
    rd_kafka_t *client = start(RD_KAFKA_CONSUMER, conf);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client, name, NULL);
    if (!topic) check(rd_kafka_last_error());
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    for (int i = 0; i < partitions; i++) {
        if (rd_kafka_consume_start_queue(topic, i, RD_KAFKA_OFFSET_BEGINNING, queue))
            check(rd_kafka_last_error());
    }
    while (count > 0) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, 1000);
        if (!message) continue;
        if (message->err) fail(rd_kafka_message_errstr(message));
        print_message(message);
        rd_kafka_message_destroy(message);
        count--;
    }
    for (int i = 0; i < partitions; i++) rd_kafka_consume_stop(topic, i);
    rd_kafka_queue_destroy(queue);
    rd_kafka_topic_destroy(topic);
    rd_kafka_destroy(client);
}

int main(int argc, char **argv) {
    int producing = argc == 5 && strcmp(argv[1], "produce") == 0;
    int consuming = argc == 6 && strcmp(argv[1], "consume") == 0;
    int transacting = argc == 4 && strcmp(argv[1], "transact") == 0;
    if (!producing && !consuming && !transacting)
        fail("usage: driver produce|consume|transact BOOTSTRAP TOPIC [ARGUMENT]...");
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    set(conf, "bootstrap.servers", argv[2]);
    set_from_environment(conf);
    if (producing) produce(conf, argv[3], argv[4]);
    if (consuming) consume(conf, argv[3], atoi(argv[4]), atoi(argv[5]));
    if (transacting) transact(conf, argv[3]);
    return 0;
}
