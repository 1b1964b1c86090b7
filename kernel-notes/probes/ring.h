/* The least io_uring that the probes need, on raw system calls. */
#pragma once

#include <linux/io_uring.h>
#include <stdint.h>
#include <sys/types.h>

#define RING_ENTRIES 256

struct ring {
    int fd;
    unsigned queued;
    struct io_uring_params params;
    char *queues;
    size_t queues_size;
    struct io_uring_sqe *entries;
};

struct completion {
    uint64_t user_data;
    int res;
};

/* Returns -1 and leaves errno set if the kernel refuses. */
int ring_open(struct ring *ring, unsigned flags);
void ring_close(struct ring *ring);

/* Queues an operation. The caller may fill in more of the entry. */
struct io_uring_sqe *ring_push(struct ring *ring, int op, int fd, const void *buffer, unsigned size,
                               uint64_t offset);
/* Submits what is queued, and waits until `completions` are ready. */
void ring_enter(struct ring *ring, unsigned completions);
/* Takes a completion, submitting and waiting if none is ready. */
struct completion ring_wait(struct ring *ring);

/* Confines the workers to the CPU that pin(nth) would choose. */
void ring_pin_workers(struct ring *ring, int nth);
/* Returns the limit on bounded workers, and replaces it unless `limit` is 0. */
unsigned ring_limit_workers(struct ring *ring, unsigned limit);
/* Counts this process's workers, and gives the thread id of the oldest. */
int ring_workers(pid_t *oldest);
