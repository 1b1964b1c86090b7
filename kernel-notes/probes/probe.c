#include "probe.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

static cpu_set_t allowed;

__attribute__((constructor)) static void start(void) {
    /* A child would otherwise print its parent's buffer again. */
    setvbuf(stdout, NULL, _IONBF, 0);
    MUST(sched_getaffinity(0, sizeof allowed, &allowed));
    /* No probe takes this long unless it hangs. */
    alarm(300);
}

long must(long result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", what, strerror(errno));
        exit(1);
    }
    return result;
}

void expect(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "expected %s\n", what);
        exit(1);
    }
}

static double read_clock(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

double now_us(void) { return read_clock(CLOCK_MONOTONIC); }

double cpu_us(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *samples, int count) {
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

cpu_set_t nth_cpu(int nth) {
    expect(nth < CPU_COUNT(&allowed), "at least two CPUs");
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || nth-- > 0)
        cpu++;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    return one;
}

void pin(int nth) {
    cpu_set_t one = nth_cpu(nth);
    MUST(sched_setaffinity(0, sizeof one, &one));
}

int scratch_file(void) {
    const char *dir = getenv("PROBE_DIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/tailrace-probe-XXXXXX", dir ? dir : "/var/tmp");
    int fd = must(mkstemp(path), path);
    MUST(unlink(path));
    return fd;
}

void fill_file(int fd, off_t offset, long size, long piece, char fill) {
    static char bytes[MIB];
    EXPECT(piece <= MIB && size % piece == 0);
    memset(bytes, fill, piece);
    for (long done = 0; done < size; done += piece)
        EXPECT(MUST(pwrite(fd, bytes, piece, offset + done)) == piece);
}

void evict(int fd) {
    MUST(fdatasync(fd));
    EXPECT(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
}

struct residency residency(int fd, off_t offset, long size) {
    uint64_t range[2] = {offset, size};
    struct residency pages;
    must(syscall(SYS_cachestat, fd, range, &pages, 0), "cachestat (Linux 6.5)");
    return pages;
}

/* Reno, because any user may choose it and it does not pace. The machine's default may. */
static int tcp_socket(void) {
    const char *name = getenv("PROBE_CONGESTION") ? getenv("PROBE_CONGESTION") : "reno";
    int fd = MUST(socket(AF_INET, SOCK_STREAM, 0));
    must(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, strlen(name)), name);
    return fd;
}

void tcp_pair(int *server, int *client) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = tcp_socket(), on = 1;
    MUST(bind(listener, (struct sockaddr *)&address, length));
    MUST(listen(listener, 1));
    MUST(getsockname(listener, (struct sockaddr *)&address, &length));
    *client = tcp_socket();
    MUST(connect(*client, (struct sockaddr *)&address, length));
    *server = MUST(accept(listener, NULL, NULL));
    MUST(setsockopt(*server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    MUST(setsockopt(*client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    close(listener);
}

bool receive_all(int fd, void *buffer, long size) {
    for (long done = 0, got; done < size; done += got)
        if ((got = MUST(recv(fd, (char *)buffer + done, size - done, 0))) == 0)
            return false;
    return true;
}

pid_t spawn(void) {
    pid_t child = MUST(fork());
    if (child == 0)
        MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
    return child;
}

int reap(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0));
    if (WIFSIGNALED(status))
        return WTERMSIG(status);
    expect(WEXITSTATUS(status) == 0, "the child to succeed");
    return 0;
}
