/* Sets up a librdkafka client. Any error ends the program. */

#pragma once

#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REASON_BYTES = 512 };

static inline void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static inline void check(rd_kafka_resp_err_t error) {
    if (error) fail(rd_kafka_err2str(error));
}

static inline void set(rd_kafka_conf_t *conf, const char *key, const char *value) {
    char reason[REASON_BYTES];
    if (rd_kafka_conf_set(conf, key, value, reason, sizeof reason)) fail(reason);
}

/* Takes KEY=VALUE, and splits it in place. */
static inline void set_pair(rd_kafka_conf_t *conf, char *pair) {
    char *equals = strchr(pair, '=');
    if (!equals) fail("a setting is not KEY=VALUE");
    *equals = 0;
    set(conf, pair, equals + 1);
}

static inline void set_from_environment(rd_kafka_conf_t *conf) {
    char *lines = getenv("DRIVER_SETTINGS");
    for (char *line = lines ? strtok(lines, "\n") : NULL; line; line = strtok(NULL, "\n")) {
        set_pair(conf, line);
    }
}

static inline rd_kafka_t *start(rd_kafka_type_t type, rd_kafka_conf_t *conf) {
    char reason[REASON_BYTES];
    rd_kafka_t *client = rd_kafka_new(type, conf, reason, sizeof reason);
    if (!client) fail(reason);
    return client;
}
