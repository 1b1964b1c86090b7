/* What the probes share: clocks, scratch files, loopback sockets and child processes.
 * Any call that fails unexpectedly ends the probe with a message. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define KIB 1024L
#define MIB (1024 * KIB)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Yields the call's result, unless that is negative. */
#define MUST(call) must((call), #call)
long must(long result, const char *what);
/* Ends the probe unless the condition holds. */
#define EXPECT(condition) expect((condition), #condition)
void expect(bool holds, const char *what);

double now_us(void);
/* The CPU time of this process. A ring's workers are its threads, so they are included. */
double cpu_us(void);
/* Sorts the samples. */
double median(double *samples, int count);

/* The nth CPU of those that the probe was started with. */
cpu_set_t nth_cpu(int nth);
/* Pins the calling thread to it. */
void pin(int nth);

/* An unlinked file in $PROBE_DIR or /var/tmp. */
int scratch_file(void);
/* Writes `size` bytes of `fill` at `offset`, `piece` bytes at a time. */
void fill_file(int fd, off_t offset, long size, long piece, char fill);
void evict(int fd);

/* In pages, as cachestat(2) gives them. */
struct residency {
    uint64_t cached, dirty, writeback, evicted, recently_evicted;
};
struct residency residency(int fd, off_t offset, long size);

/* The two ends of a loopback TCP connection, with TCP_NODELAY and $PROBE_CONGESTION or Reno. */
void tcp_pair(int *server, int *client);
/* Returns false at the end of the stream. */
bool receive_all(int fd, void *buffer, long size);

/* Like fork(), but the child does not outlive the probe. */
pid_t spawn(void);
/* Returns the signal that killed the child, or 0. A child that failed ends the probe. */
int reap(pid_t child);
