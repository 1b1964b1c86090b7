/* How long one ring append waits while other files are being synced. */
#include <pthread.h>

#include "probe.h"
#include "ring.h"

#define FILES 64
#define DIRTY_BYTES MIB
#define THREADS 2
#define RUNS 5

static const struct scenario {
    const char *name;
    int syncs;
    bool on_threads;
    unsigned worker_limit;
} scenarios[] = {
    {"no fdatasync", 0, false, 0},
    {"4 on the ring", 4, false, 0},
    {"16 on the ring", 16, false, 0},
    {"64 on the ring", 64, false, 0},
    {"64 on the ring, 256 workers", 64, false, 256},
    {"64 on two threads", 64, true, 0},
};

static int files[FILES];

static void *sync_share(void *first) {
    for (intptr_t i = (intptr_t)first; i < FILES; i += THREADS)
        MUST(fdatasync(files[i]));
    return NULL;
}

static double append_us(struct ring *ring, const struct scenario *scenario) {
    static char bytes[16 * KIB];
    int log = scratch_file(), pending = 0;
    for (int i = 0; i < scenario->syncs; i++)
        fill_file(files[i] = scratch_file(), 0, DIRTY_BYTES, 64 * KIB, 'x');

    pthread_t threads[THREADS];
    for (intptr_t i = 0; scenario->on_threads && i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, sync_share, (void *)i) == 0);
    for (; !scenario->on_threads && pending < scenario->syncs; pending++)
        ring_push(ring, IORING_OP_FSYNC, files[pending], NULL, 0, 0)->fsync_flags =
            IORING_FSYNC_DATASYNC;
    ring_enter(ring, 0);
    /* Lets the syncs reach the disk, so that the append does not merely wait for a CPU. */
    usleep(1000);

    double start = now_us(), took = 0;
    ring_push(ring, IORING_OP_WRITE, log, bytes, sizeof bytes, 0)->user_data = 1;
    ring_enter(ring, 0);
    for (pending++; pending > 0; pending--) {
        struct completion done = ring_wait(ring);
        EXPECT(done.res >= 0);
        if (done.user_data == 1)
            took = now_us() - start;
    }

    for (int i = 0; scenario->on_threads && i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < scenario->syncs; i++)
        close(files[i]);
    close(log);
    return took;
}

int main(void) {
    printf("%-30s %7s %9s %9s\n", "16 KiB append beside", "workers", "median ms", "max ms");
    for (int s = 0; s < COUNT(scenarios); s++) {
        /* Workers belong to the thread and outlive the ring, so each scenario gets a process. */
        pid_t child = spawn();
        if (child == 0) {
            struct ring ring;
            MUST(ring_open(&ring, 0));
            ring_limit_workers(&ring, scenarios[s].worker_limit);
            double took[RUNS];
            for (int run = 0; run < RUNS; run++)
                took[run] = append_us(&ring, &scenarios[s]) / 1000;
            double middle = median(took, RUNS);
            printf("%-30s %7u %9.2f %9.2f\n", scenarios[s].name, ring_limit_workers(&ring, 0),
                   middle, took[RUNS - 1]);
            exit(0);
        }
        EXPECT(reap(child) == 0);
    }
}
