/* What starting writeback early does to unwritten pages and to the fdatasync that follows. */
#include "probe.h"

#define FILE_BYTES (256 * MIB)
#define RUNS 5

/* How much is appended between calls to sync_file_range. 0 is never. */
static const long steps_mib[] = {0, 32, 8, 1};
enum figure { UNWRITTEN_MIB, FDATASYNC_MS, LONGEST_CALL_MS, TOTAL_MS, FIGURES };

static void measure(long step, double figures[FIGURES][RUNS], int run) {
    int file = scratch_file();
    double start = now_us(), longest = 0;
    uint64_t peak = 0;
    for (long size = MIB; size <= FILE_BYTES; size += MIB) {
        fill_file(file, size - MIB, MIB, 64 * KIB, 'x');
        struct residency pages = residency(file, 0, size);
        if (pages.dirty + pages.writeback > peak)
            peak = pages.dirty + pages.writeback;
        if (step == 0 || size % step != 0)
            continue;
        double call = now_us();
        MUST(sync_file_range(file, size - step, step, SYNC_FILE_RANGE_WRITE));
        call = now_us() - call;
        longest = call > longest ? call : longest;
    }
    double written = now_us();
    MUST(fdatasync(file));
    figures[FDATASYNC_MS][run] = (now_us() - written) / 1000;
    figures[TOTAL_MS][run] = (now_us() - start) / 1000;
    figures[UNWRITTEN_MIB][run] = (double)peak * getpagesize() / MIB;
    figures[LONGEST_CALL_MS][run] = longest / 1000;
    close(file);
}

int main(void) {
    static double figures[COUNT(steps_mib)][FIGURES][RUNS];
    for (int run = 0; run < RUNS; run++)
        for (int s = 0; s < COUNT(steps_mib); s++)
            measure(steps_mib[s] * MIB, figures[s], run);

    printf("%9s%20s%20s%20s%20s", "every MiB", "peak unwritten MiB", "fdatasync ms",
           "longest call ms", "total ms");
    for (int s = 0; s < COUNT(steps_mib); s++) {
        printf("\n%9ld", steps_mib[s]);
        for (int f = 0; f < FIGURES; f++)
            printf("%20.1f", median(figures[s][f], RUNS));
    }
    puts("");
}
