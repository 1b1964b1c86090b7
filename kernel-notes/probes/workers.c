/* Whether a buffered ring write goes to a kernel worker, and which CPUs that worker may use. */
#include <sys/uio.h>

#include "probe.h"
#include "ring.h"

static char bytes[4 * KIB];

static const struct scenario {
    const char *name;
    bool pin_first;
    int worker_cpu; /* for IORING_REGISTER_IOWQ_AFF, or -1 */
} scenarios[] = {
    {"pinned before the first write", true, -1},
    {"pinned after the first write", false, -1},
    {"pinned after, then IOWQ_AFF", false, 0},
    {"pinned before, IOWQ_AFF to itself", true, 0},
    {"pinned before, IOWQ_AFF elsewhere", true, 1},
};

static void print_cpus(const char *who, pid_t thread) {
    cpu_set_t cpus;
    MUST(sched_getaffinity(thread, sizeof cpus, &cpus));
    printf("  %s on", who);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            printf(" %d", cpu);
}

static void append(struct ring *ring) {
    ring_push(ring, IORING_OP_WRITE, scratch_file(), bytes, sizeof bytes, 0);
    EXPECT(ring_wait(ring).res == sizeof bytes);
}

static void try(const struct scenario *scenario) {
    struct ring ring;
    if (scenario->pin_first)
        pin(0);
    MUST(ring_open(&ring, 0));
    if (!scenario->pin_first) {
        append(&ring);
        pin(0);
    }
    if (scenario->worker_cpu >= 0)
        ring_pin_workers(&ring, scenario->worker_cpu);
    append(&ring);

    pid_t worker;
    printf("%-34s", scenario->name);
    print_cpus("submitter", 0);
    if (ring_workers(&worker) > 0)
        print_cpus("oldest worker", worker);
    else
        printf("  no worker: the write stayed inline");
    puts("");
}

int main(void) {
    struct iovec piece = {bytes, sizeof bytes};
    bool refused = pwritev2(scratch_file(), &piece, 1, 0, RWF_NOWAIT) < 0;
    printf("buffered write with RWF_NOWAIT: %s\n", refused ? strerrorname_np(errno) : "written");

    for (int s = 0; s < COUNT(scenarios); s++) {
        /* Workers belong to the thread and outlive the ring, so each scenario gets a process. */
        pid_t child = spawn();
        if (child == 0) {
            try(&scenarios[s]);
            exit(0);
        }
        EXPECT(reap(child) == 0);
    }
}
