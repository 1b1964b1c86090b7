#include "ring.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "probe.h"

static unsigned *field(struct ring *ring, unsigned offset) {
    return (unsigned *)(ring->queues + offset);
}

static void *map(struct ring *ring, size_t size, off_t offset) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, offset);
    EXPECT(memory != MAP_FAILED);
    return memory;
}

int ring_open(struct ring *ring, unsigned flags) {
    *ring = (struct ring){.params.flags = flags};
    struct io_uring_params *params = &ring->params;
    if ((ring->fd = syscall(SYS_io_uring_setup, RING_ENTRIES, params)) < 0)
        return -1;
    EXPECT(params->features & IORING_FEAT_SINGLE_MMAP);
    /* The submission array lies after the completions. */
    ring->queues_size = params->sq_off.array + RING_ENTRIES * sizeof(unsigned);
    ring->queues = map(ring, ring->queues_size, IORING_OFF_SQ_RING);
    ring->entries = map(ring, RING_ENTRIES * sizeof *ring->entries, IORING_OFF_SQES);
    for (unsigned i = 0; i < RING_ENTRIES; i++)
        field(ring, params->sq_off.array)[i] = i;
    return 0;
}

void ring_close(struct ring *ring) {
    munmap(ring->entries, RING_ENTRIES * sizeof *ring->entries);
    munmap(ring->queues, ring->queues_size);
    close(ring->fd);
}

struct io_uring_sqe *ring_push(struct ring *ring, int op, int fd, const void *buffer, unsigned size,
                               uint64_t offset) {
    EXPECT(ring->queued < RING_ENTRIES);
    unsigned slot = (*field(ring, ring->params.sq_off.tail) + ring->queued++) % RING_ENTRIES;
    ring->entries[slot] = (struct io_uring_sqe){
        .opcode = op, .fd = fd, .addr = (uintptr_t)buffer, .len = size, .off = offset};
    return &ring->entries[slot];
}

void ring_enter(struct ring *ring, unsigned completions) {
    unsigned *tail = field(ring, ring->params.sq_off.tail);
    __atomic_store_n(tail, *tail + ring->queued, __ATOMIC_RELEASE);
    long taken = syscall(SYS_io_uring_enter, ring->fd, ring->queued, completions,
                         IORING_ENTER_GETEVENTS, NULL, 0);
    /* A ring that was closed earlier interrupts its thread once, to clean up. */
    if (taken < 0 && errno == EINTR && ring->queued == 0)
        return;
    EXPECT(must(taken, "io_uring_enter") == ring->queued);
    ring->queued = 0;
}

static bool ring_pop(struct ring *ring, struct completion *completion) {
    struct io_cqring_offsets *at = &ring->params.cq_off;
    unsigned *head = field(ring, at->head);
    if (*head == __atomic_load_n(field(ring, at->tail), __ATOMIC_ACQUIRE))
        return false;
    struct io_uring_cqe *entry = (struct io_uring_cqe *)field(ring, at->cqes);
    entry += *head % ring->params.cq_entries;
    *completion = (struct completion){entry->user_data, entry->res};
    __atomic_store_n(head, *head + 1, __ATOMIC_RELEASE);
    return true;
}

struct completion ring_wait(struct ring *ring) {
    struct completion completion;
    while (!ring_pop(ring, &completion))
        ring_enter(ring, 1);
    return completion;
}

void ring_pin_workers(struct ring *ring, int nth) {
    cpu_set_t cpus = nth_cpu(nth);
    MUST(syscall(SYS_io_uring_register, ring->fd, IORING_REGISTER_IOWQ_AFF, &cpus, sizeof cpus));
}

unsigned ring_limit_workers(struct ring *ring, unsigned limit) {
    unsigned limits[2] = {limit, 0};
    MUST(syscall(SYS_io_uring_register, ring->fd, IORING_REGISTER_IOWQ_MAX_WORKERS, limits, 2));
    return limits[0];
}

int ring_workers(pid_t *oldest) {
    DIR *tasks = opendir("/proc/self/task");
    EXPECT(tasks != NULL);
    int count = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], name[8] = "";
        snprintf(path, sizeof path, "%s/comm", task->d_name);
        int fd = task->d_name[0] == '.' ? -1 : openat(dirfd(tasks), path, O_RDONLY);
        if (fd < 0)
            continue;
        if (read(fd, name, 7) == 7 && strcmp(name, "iou-wrk") == 0) {
            if (count == 0)
                *oldest = atoi(task->d_name);
            count++;
        }
        close(fd);
    }
    closedir(tasks);
    return count;
}
