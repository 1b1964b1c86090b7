/* What cachestat costs, what sendfile does with cold data, and what "cached" leaves out. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#include "probe.h"

#define FILE_BYTES (16 * MIB)
#define RANGE (64 * KIB)
#define TRIALS 21

static void cost(long piece) {
    static const long sizes[] = {16 * KIB, MIB, FILE_BYTES};
    int file = scratch_file();
    fill_file(file, 0, FILE_BYTES, piece, 'x');
    printf("cachestat us, written in %3ld KiB pieces:", piece / KIB);
    for (int s = 0; s < COUNT(sizes); s++) {
        double took[TRIALS];
        for (int trial = 0; trial < TRIALS; trial++) {
            double start = now_us();
            for (int i = 0; i < 100; i++)
                EXPECT(residency(file, i * sizes[s] % FILE_BYTES, sizes[s]).cached > 0);
            took[trial] = (now_us() - start) / 100;
        }
        printf("  %ld KiB %.2f", sizes[s] / KIB, median(took, TRIALS));
    }
    puts("");
    close(file);
}

static long sleeps(void) {
    struct rusage usage;
    MUST(getrusage(RUSAGE_THREAD, &usage));
    return usage.ru_nvcsw;
}

enum state { CACHED, COLD, BEING_READ };

static void prepare(int file, enum state state, off_t offset) {
    static char bytes[RANGE];
    evict(file);
    if (state == CACHED)
        EXPECT(pread(file, bytes, RANGE, offset) == RANGE);
    /* In pieces, because one call reads no more than the device's read-ahead. */
    for (off_t at = 0; state == BEING_READ && at < FILE_BYTES; at += 2 * RANGE)
        EXPECT(posix_fadvise(file, at, 2 * RANGE, POSIX_FADV_WILLNEED) == 0);
}

static void send_range(int file, enum state state, const char *name) {
    static char bytes[RANGE];
    const off_t offset = FILE_BYTES - RANGE;
    /* Never touched. mincore, unlike cachestat, counts a page only once it has been read. */
    void *mapping = mmap(NULL, RANGE, PROT_READ, MAP_SHARED, file, offset);
    EXPECT(mapping != MAP_FAILED);
    const unsigned pages = RANGE / getpagesize();
    int by_cachestat = 0, by_mincore = 0, slept = 0;
    double took[TRIALS];
    for (int trial = 0; trial < TRIALS; trial++) {
        int server, client;
        tcp_pair(&server, &client);
        MUST(fcntl(server, F_SETFL, O_NONBLOCK));
        prepare(file, state, offset);

        by_cachestat += residency(file, offset, RANGE).cached == pages;
        unsigned char present[RANGE / (4 * KIB)];
        MUST(mincore(mapping, RANGE, present));
        by_mincore += present[pages - 1] & 1;

        off_t at = offset;
        long before = sleeps();
        double start = now_us();
        long sent = MUST(sendfile(server, file, &at, RANGE));
        took[trial] = now_us() - start;
        slept += sleeps() > before;
        EXPECT(receive_all(client, bytes, sent));
        close(server);
        close(client);
        /* Pages that are still being read could not be evicted for the next trial. */
        for (at = 0; state == BEING_READ && at < FILE_BYTES; at += RANGE)
            EXPECT(pread(file, bytes, 1, at) == 1);
    }
    double middle = median(took, TRIALS);
    printf("%-12s %10d %8d %6d %10.0f %7.0f\n", name, by_cachestat, by_mincore, slept, middle,
           took[TRIALS - 1]);
    munmap(mapping, RANGE);
}

int main(void) {
    cost(4 * KIB);
    cost(16 * KIB);
    cost(256 * KIB);

    int file = scratch_file();
    fill_file(file, 0, FILE_BYTES, 16 * KIB, 'x');
    printf("\n%d sendfiles of %ld KiB to a non-blocking socket\n", TRIALS, RANGE / KIB);
    printf("%-12s %10s %8s %6s %10s %7s\n", "range", "cachestat", "mincore", "slept", "median us",
           "max us");
    send_range(file, CACHED, "cached");
    send_range(file, COLD, "cold");
    send_range(file, BEING_READ, "being read");
}
