/* Preloaded into a broker, to set its clock ahead and slow its syncs. See quirks.py. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile struct {
    int64_t ahead_s, sync_us;
} *quirks;

static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_quirks(void) {
    int file = open(getenv("TAILRACE_QUIRKS"), O_RDONLY);
    quirks = mmap(NULL, sizeof *quirks, PROT_READ, MAP_SHARED, file, 0);
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    if (quirks == MAP_FAILED || !real_clock_gettime) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!real_clock_gettime) return (int)syscall(SYS_clock_gettime, clock, time);
    int result = real_clock_gettime(clock, time);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) time->tv_sec += quirks->ahead_s;
    return result;
}

static int slowly(long call, int file) {
    if (quirks->sync_us) usleep((useconds_t)quirks->sync_us);
    return (int)syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
