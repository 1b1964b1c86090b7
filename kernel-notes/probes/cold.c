/* Reading cold data: what each way leaves in the page cache and costs, and what direct reads in flight
 * do to a synced append. */
#include "probe.h"
#include "ring.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>

#ifndef RWF_DONTCACHE
#define RWF_DONTCACHE 0x80
#endif

#define FILE_BYTES (192 * MIB)
#define PIECE (256 * KIB)
#define HUGE_PAGE (2 * MIB)
#define BEHIND (4 * MIB)
#define APPEND (16 * KIB)
#define APPEND_GAP_US 800
#define MAX_APPENDS 1000
#define WINDOW_US 500e3
#define RUNS 5

static int cached_fd, direct_fd;
/* Each is HUGE_PAGE bytes long. */
static char *small_pages, *huge_page;

static char *buffer(int advice) {
    char *start = mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(start != MAP_FAILED);
    start += -(uintptr_t)start % HUGE_PAGE;
    MUST(madvise(start, HUGE_PAGE, advice));
    /* Touched out of order, or fresh small pages would lie side by side as in a huge one. */
    long pages = HUGE_PAGE / getpagesize();
    for (long n = 0; n < pages; n++)
        start[n * 37 % pages * getpagesize()] = 1;
    return start;
}

static long huge_kib(void) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    EXPECT(file != NULL);
    char line[256];
    long kib = 0;
    while (fgets(line, sizeof line, file))
        sscanf(line, "AnonHugePages: %ld", &kib);
    fclose(file);
    return kib;
}

enum way { BUFFERED, DIRECT, DIRECT_HUGE, DONTCACHE, DONTCACHE_RANDOM, DONTNEED, DONTNEED_BEHIND,
           DONTNEED_RANDOM, WAYS };
static const char *const way_names[] = {
    "buffered",
    "O_DIRECT",
    "O_DIRECT, huge page",
    "RWF_DONTCACHE",
    "RWF_DONTCACHE, no read-ahead",
    "FADV_DONTNEED",
    "FADV_DONTNEED, 4 MiB back",
    "FADV_DONTNEED, no read-ahead",
};
enum cost { CACHED_PERCENT, CPU_S_PER_GB, MB_PER_S, COSTS };

/* Reads the first half of the file, so that read-ahead past the end shows. Returns false if the kernel
 * or the filesystem lacks this way. */
static bool read_half(enum way way, double costs[COSTS][RUNS], int run) {
    const long size = FILE_BYTES / 2;
    bool is_random = way == DONTCACHE_RANDOM || way == DONTNEED_RANDOM;
    int fd = way == DIRECT || way == DIRECT_HUGE ? direct_fd : cached_fd;
    int flags = way == DONTCACHE || way == DONTCACHE_RANDOM ? RWF_DONTCACHE : 0;
    struct iovec piece = {way == DIRECT_HUGE ? huge_page : small_pages, PIECE};
    evict(cached_fd);
    EXPECT(posix_fadvise(fd, 0, 0, is_random ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL) == 0);
    double start = now_us(), cpu = cpu_us();
    for (long at = 0; at < size; at += PIECE) {
        long got = preadv2(fd, &piece, 1, at, flags);
        if (got < 0 && errno == EOPNOTSUPP)
            return false;
        EXPECT(MUST(got) == PIECE);
        if (way == DONTNEED || way == DONTNEED_RANDOM)
            EXPECT(posix_fadvise(fd, at, PIECE, POSIX_FADV_DONTNEED) == 0);
        long from = at > BEHIND ? at - BEHIND : 0;
        if (way == DONTNEED_BEHIND)
            EXPECT(posix_fadvise(fd, from, at + PIECE - from, POSIX_FADV_DONTNEED) == 0);
    }
    costs[CPU_S_PER_GB][run] = (cpu_us() - cpu) * 1e3 / size;
    costs[MB_PER_S][run] = size / (now_us() - start);
    costs[CACHED_PERCENT][run] = 100.0 * residency(cached_fd, 0, FILE_BYTES).cached * getpagesize() / size;
    return true;
}

static void compare_ways(void) {
    static double costs[WAYS][COSTS][RUNS];
    bool works[WAYS];
    for (int run = 0; run < RUNS; run++)
        for (int way = 0; way < WAYS; way++)
            works[way] = read_half(way, costs[way], run);
    printf("%-30s%14s%14s%14s\n", "256 KiB reads", "% cached", "CPU-s per GB", "MB/s");
    for (int way = 0; way < WAYS; way++)
        if (works[way])
            printf("%-30s%14.1f%14.3f%14.0f\n", way_names[way], median(costs[way][CACHED_PERCENT], RUNS),
                   median(costs[way][CPU_S_PER_GB], RUNS), median(costs[way][MB_PER_S], RUNS));
        else
            printf("%-30s%14s\n", way_names[way], "unsupported");
}

struct load {
    int depth;
    long piece;
};
static const struct load loads[] = {{0, 0}, {1, PIECE / 2}, {1, PIECE}, {2, PIECE}, {4, PIECE}, {8, PIECE}};
enum effect { P50_MS, P99_MS, READ_MB_PER_S, EFFECTS };

struct reader {
    struct load load;
    char *memory;
    int cpu;
    atomic_bool is_done;
    long bytes;
};

/* Keeps `depth` direct reads on a ring. They are far apart, so that the kernel cannot merge them. */
static void *read_until_done(void *argument) {
    struct reader *reader = argument;
    const struct load load = reader->load;
    pin(reader->cpu);
    struct ring ring;
    MUST(ring_open(&ring, 0));
    long issued = 0;
    for (int in_flight = 0; in_flight > 0 || (load.depth > 0 && !reader->is_done);) {
        long slot = issued;
        if (issued >= load.depth || reader->is_done) {
            struct completion done = ring_wait(&ring);
            EXPECT(done.res == load.piece);
            reader->bytes += done.res;
            slot = done.user_data;
            in_flight--;
        }
        if (reader->is_done)
            continue;
        long at = issued++ * 101 * load.piece % FILE_BYTES;
        ring_push(&ring, IORING_OP_READ, direct_fd, reader->memory + slot * load.piece, load.piece, at)
            ->user_data = slot;
        ring_enter(&ring, 0);
        in_flight++;
    }
    ring_close(&ring);
    return NULL;
}

/* The appender runs on CPU 0. */
enum setup { SMALL_PAGES, HUGE, HUGE_ON_OTHER_CPU, SETUPS };

static void append_beside(struct load load, enum setup setup, double effects[EFFECTS][RUNS], int run) {
    static double times_ms[MAX_APPENDS];
    struct reader reader = {.load = load, .memory = setup == SMALL_PAGES ? small_pages : huge_page,
                            .cpu = setup == HUGE_ON_OTHER_CPU};
    pthread_t thread;
    int log = scratch_file();
    double start = now_us();
    EXPECT(pthread_create(&thread, NULL, read_until_done, &reader) == 0);
    int n = 0;
    for (; n < MAX_APPENDS && now_us() - start < WINDOW_US; n++) {
        usleep(APPEND_GAP_US);
        double began = now_us();
        fill_file(log, n * APPEND, APPEND, APPEND, 'a');
        MUST(fdatasync(log));
        times_ms[n] = (now_us() - began) / 1000;
    }
    reader.is_done = true;
    EXPECT(pthread_join(thread, NULL) == 0);
    effects[READ_MB_PER_S][run] = reader.bytes / (now_us() - start);
    effects[P50_MS][run] = median(times_ms, n);
    effects[P99_MS][run] = times_ms[(n * 99 + 99) / 100 - 1];
    close(log);
}

static void compare_loads(void) {
    static double effects[COUNT(loads)][SETUPS][EFFECTS][RUNS];
    for (int run = 0; run < RUNS; run++)
        for (int l = 0; l < COUNT(loads); l++)
            for (int setup = 0; setup < SETUPS; setup++)
                append_beside(loads[l], setup, effects[l][setup], run);
    printf("\n%-16s%30s%30s%30s\n%-16s", "append and sync", "small pages", "huge page",
           "huge page, other CPU", "reads in flight");
    for (int setup = 0; setup < SETUPS; setup++)
        printf("%10s%10s%10s", "p50 ms", "p99 ms", "read MB/s");
    for (int l = 0; l < COUNT(loads); l++) {
        printf("\n%d x %3ld KiB     ", loads[l].depth, loads[l].piece / KIB);
        for (int setup = 0; setup < SETUPS; setup++)
            for (int e = 0; e < EFFECTS; e++)
                printf("%10.*f", e == READ_MB_PER_S ? 0 : 2, median(effects[l][setup][e], RUNS));
    }
    puts("");
}

int main(void) {
    pin(0);
    small_pages = buffer(MADV_NOHUGEPAGE);
    huge_page = buffer(MADV_HUGEPAGE);
    if (huge_kib() < HUGE_PAGE / KIB)
        puts("The kernel gave no huge page: those figures are for small pages.");
    cached_fd = scratch_file();
    fill_file(cached_fd, 0, FILE_BYTES, MIB, 'x');
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", cached_fd);
    direct_fd = MUST(open(path, O_RDONLY | O_DIRECT));
    compare_ways();
    evict(cached_fd);
    compare_loads();
}
