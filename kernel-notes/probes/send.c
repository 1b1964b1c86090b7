/* What a fetch response costs the sender, by size: from memory, by sendfile and by ring splice. */
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "probe.h"
#include "ring.h"

#define CONNECTIONS 8
#define LOG_BYTES (64 * MIB)
#define HEADER_BYTES 64
#define RUN_US 30000
#define RUNS 9

enum method { MEMORY, SENDFILE, CHECKED_SENDFILE, SPLICE, METHODS };
static const char *names[] = {"memory", "sendfile", "+cachestat", "ring splice"};
static const long sizes_kib[] = {1, 4, 8, 16, 24, 32, 48, 64, 256, 1024};

static int servers[CONNECTIONS], clients[CONNECTIONS], file, pipe_ends[2];
static char header[HEADER_BYTES], memory[LOG_BYTES];
static struct ring ring;
static long misses;

/* Neither side sleeps: waking a thread costs more than most of these sends, and varies more. */
static void spin_until_readable(int socket) {
    while (MUST(poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 0)) == 0) {
    }
}

static bool receive_spinning(int socket, char *buffer, long size) {
    for (long done = 0, got; done < size; done += got) {
        spin_until_readable(socket);
        if ((got = MUST(recv(socket, buffer + done, size - done, 0))) == 0)
            return false;
    }
    return true;
}

/* Keeps one request open on each connection. A response starts with the size of its payload. */
static void consume(void) {
    static char payload[MIB];
    pin(1);
    for (int i = 0; i < CONNECTIONS; i++) {
        close(servers[i]);
        MUST(send(clients[i], "?", 1, 0));
    }
    for (int i = 0;; i = (i + 1) % CONNECTIONS) {
        if (!receive_spinning(clients[i], header, HEADER_BYTES))
            exit(0);
        long size;
        memcpy(&size, header, sizeof size);
        EXPECT(receive_spinning(clients[i], payload, size));
        MUST(send(clients[i], "?", 1, 0));
    }
}

static void push_splice(int from, uint64_t offset, int to, long size, int flags) {
    struct io_uring_sqe *entry = ring_push(&ring, IORING_OP_SPLICE, to, NULL, size, -1);
    entry->splice_fd_in = from;
    entry->splice_off_in = offset;
    entry->flags = flags;
}

static void splice_range(int socket, off_t offset, long size) {
    /* A range that starts inside a page needs one pipe slot more than its size suggests. */
    for (long piece; size > 0; size -= piece, offset += piece) {
        piece = size < 512 * KIB ? size : 512 * KIB;
        push_splice(file, offset, pipe_ends[1], piece, IOSQE_IO_LINK);
        push_splice(pipe_ends[0], -1, socket, piece, 0);
        ring_enter(&ring, 2);
        EXPECT(ring_wait(&ring).res == piece);
        EXPECT(ring_wait(&ring).res == piece);
    }
}

static void respond(enum method method, int socket, off_t offset, long size) {
    memcpy(header, &size, sizeof size);
    if (method == MEMORY) {
        struct iovec parts[] = {{header, HEADER_BYTES}, {memory + offset, size}};
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
        EXPECT(sendmsg(socket, &message, 0) == HEADER_BYTES + size);
        return;
    }
    if (method == CHECKED_SENDFILE)
        misses += (long)residency(file, offset, size).cached * getpagesize() < size;
    EXPECT(send(socket, header, HEADER_BYTES, MSG_MORE) == HEADER_BYTES);
    if (method == SPLICE)
        splice_range(socket, offset, size);
    else
        EXPECT(sendfile(socket, file, &offset, size) == size);
}

static double cpu_per_response(enum method method, long size) {
    static off_t offset;
    long responses = 0;
    double cpu = 0;
    for (double end = now_us() + RUN_US; now_us() < end;) {
        char request;
        for (int i = 0; i < CONNECTIONS; i++)
            EXPECT(receive_spinning(servers[i], &request, 1));
        double start = cpu_us();
        for (int i = 0; i < CONNECTIONS; i++, responses++) {
            /* Batches do not start on page boundaries. */
            offset = (offset + size + 61) % (LOG_BYTES - MIB);
            respond(method, servers[i], offset, size);
        }
        cpu += cpu_us() - start;
    }
    return cpu / responses;
}

int main(void) {
    for (int i = 0; i < CONNECTIONS; i++)
        tcp_pair(&servers[i], &clients[i]);
    pid_t consumer = spawn();
    if (consumer == 0)
        consume();
    pin(0);
    MUST(ring_open(&ring, 0));
    ring_pin_workers(&ring, 0);
    MUST(pipe(pipe_ends));
    MUST(fcntl(pipe_ends[0], F_SETPIPE_SZ, MIB));
    fill_file(file = scratch_file(), 0, LOG_BYTES, 16 * KIB, 'x');

    printf("sender CPU us per response\n%8s", "KiB");
    for (int m = 0; m < METHODS; m++)
        printf("%12s", names[m]);
    for (int s = 0; s < COUNT(sizes_kib); s++) {
        /* Some machines drop idle page cache. */
        EXPECT(pread(file, memory, LOG_BYTES, 0) == LOG_BYTES);
        double cpu[METHODS][RUNS];
        for (int run = 0; run < RUNS; run++)
            for (int m = 0; m < METHODS; m++)
                cpu[m][run] = cpu_per_response(m, sizes_kib[s] * KIB);
        printf("\n%8ld", sizes_kib[s]);
        for (int m = 0; m < METHODS; m++)
            printf("%12.1f", median(cpu[m], RUNS));
    }
    printf("\nranges that were not cached: %ld\n", misses);
    for (int i = 0; i < CONNECTIONS; i++)
        MUST(shutdown(servers[i], SHUT_WR));
    EXPECT(reap(consumer) == 0);
}
