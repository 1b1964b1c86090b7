/* Which ways of sending to a closed peer kill a process that has left SIGPIPE alone. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/sendfile.h>

#include "probe.h"
#include "ring.h"

enum method { SEND, SENDFILE, SPLICE, RING_SPLICE, METHODS };
static const char *names[] = {"send, MSG_NOSIGNAL", "sendfile", "splice", "ring splice"};

static enum method method;
static bool blocked;

/* A socket whose peer has reset it, and whose one pending error has been taken. */
static int broken_socket(void) {
    int server, client, error;
    socklen_t length = sizeof error;
    tcp_pair(&server, &client);
    close(client);
    MUST(send(server, "x", 1, 0));
    EXPECT(poll(&(struct pollfd){.fd = server}, 1, 5000) == 1);
    MUST(getsockopt(server, SOL_SOCKET, SO_ERROR, &error, &length));
    return server;
}

static int error_of_send(void) {
    int socket = broken_socket(), file = scratch_file(), ends[2];
    fill_file(file, 0, KIB, KIB, 'x');
    MUST(pipe(ends));
    MUST(write(ends[1], "x", 1));
    if (method == RING_SPLICE) {
        struct ring ring;
        MUST(ring_open(&ring, 0));
        struct io_uring_sqe *entry = ring_push(&ring, IORING_OP_SPLICE, socket, NULL, 1, -1);
        entry->splice_fd_in = ends[0];
        entry->splice_off_in = -1;
        return -ring_wait(&ring).res;
    }
    long sent = method == SEND       ? send(socket, "x", 1, MSG_NOSIGNAL)
                : method == SENDFILE ? sendfile(socket, file, &(off_t){0}, 1)
                                     : splice(ends[0], NULL, socket, NULL, 1, 0);
    return sent < 0 ? errno : 0;
}

/* Runs beside a main thread that does not block the signal, as a shard does in a host program. */
static void *sender(void *unused) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    EXPECT(pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL) == 0);
    EXPECT(error_of_send() == EPIPE);
    MUST(sigpending(&set));
    printf("%-26s", sigismember(&set, SIGPIPE) ? "EPIPE, signal pending" : "EPIPE");
    return unused;
}

int main(void) {
    signal(SIGPIPE, SIG_DFL);
    printf("%-22s%-26s%s\n", "", "not blocked", "blocked in the thread");
    for (method = 0; method < METHODS; method++) {
        printf("%-22s", names[method]);
        for (int block = 0; block <= 1; block++) {
            blocked = block;
            pid_t child = spawn();
            if (child == 0) {
                pthread_t thread;
                EXPECT(pthread_create(&thread, NULL, sender, NULL) == 0);
                pthread_join(thread, NULL);
                exit(0);
            }
            int killer = reap(child);
            if (killer)
                printf("killed by SIG%-13s", sigabbrev_np(killer));
        }
        puts("");
    }
}
