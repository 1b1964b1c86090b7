/* What a buffered append costs: inline, on a ring, and with many files in one submit. */
#include <sys/mman.h>

#include "probe.h"
#include "ring.h"

#define FILES 64
#define RUNS 5

static const struct method {
    const char *name;
    int per_submit; /* 0 is pwrite */
    int worker_cpu; /* the submitter is on 0 */
    unsigned worker_limit;
} methods[] = {
    {"pwrite", 0, 0, 0},
    {"ring, 1 per submit", 1, 0, 0},
    {"ring, 4 per submit", 4, 0, 0},
    {"ring, 16 per submit", 16, 0, 0},
    {"ring, 64 per submit", 64, 0, 0},
    {"ring, 16, one worker", 16, 0, 1},
    {"ring, 1, other CPU", 1, 1, 0},
    {"ring, 16, other CPU", 16, 1, 0},
};
static const struct load {
    long size;
    int writes_per_file;
} loads[] = {{KIB, 128}, {16 * KIB, 48}, {256 * KIB, 4}};

static double measure(const struct method *method, const struct load *load) {
    static char bytes[256 * KIB];
    memset(bytes, 'x', sizeof bytes);
    struct ring ring;
    MUST(ring_open(&ring, 0));
    ring_pin_workers(&ring, method->worker_cpu);
    ring_limit_workers(&ring, method->worker_limit);
    int files[FILES];
    for (int i = 0; i < FILES; i++)
        files[i] = scratch_file();

    int writes = FILES * load->writes_per_file;
    double start = cpu_us();
    for (int i = 0; i < writes; i++) {
        off_t offset = i / FILES * load->size;
        if (method->per_submit == 0) {
            EXPECT(pwrite(files[i % FILES], bytes, load->size, offset) == load->size);
            continue;
        }
        ring_push(&ring, IORING_OP_WRITE, files[i % FILES], bytes, load->size, offset);
        if ((i + 1) % method->per_submit == 0)
            for (int done = 0; done < method->per_submit; done++)
                EXPECT(ring_wait(&ring).res == load->size);
    }
    return (cpu_us() - start) / writes;
}

int main(void) {
    pin(0);
    double(*cpu)[COUNT(loads)][RUNS] = mmap(
        NULL, COUNT(methods) * sizeof *cpu, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(cpu != MAP_FAILED);
    for (int run = 0; run < RUNS; run++)
        for (int l = 0; l < COUNT(loads); l++)
            for (int m = 0; m < COUNT(methods); m++) {
                /* Workers belong to the thread and outlive the ring, so each run gets a process. */
                pid_t child = spawn();
                if (child == 0) {
                    cpu[m][l][run] = measure(&methods[m], &loads[l]);
                    exit(0);
                }
                EXPECT(reap(child) == 0);
            }

    printf("%-24s", "CPU us per append");
    for (int l = 0; l < COUNT(loads); l++)
        printf("%5ld KiB", loads[l].size / KIB);
    for (int m = 0; m < COUNT(methods); m++) {
        printf("\n%-24s", methods[m].name);
        for (int l = 0; l < COUNT(loads); l++)
            printf("%9.1f", median(cpu[m][l], RUNS));
    }
    puts("");
}
