/* Server CPU for a small request and its response: epoll readiness against a ring. */
#include <sys/epoll.h>

#include "probe.h"
#include "ring.h"

#define SOCKETS 64
#define REQUEST_BYTES 200
#define RESPONSE_BYTES 60
#define RUN_US 100000
#define RUNS 9
#define SENT UINT64_MAX

/* Linux 6.0 and 6.1, so older headers lack them. */
#define SINGLE_ISSUER (1U << 12)
#define DEFER_TASKRUN (1U << 13)

static const struct method {
    const char *name;
    bool ring, drain;
    unsigned flags;
} methods[] = {
    {"epoll, one recv", false, false, 0},
    {"epoll, recv until EAGAIN", false, true, 0},
    {"ring", true, false, 0},
    {"ring, DEFER_TASKRUN", true, false, SINGLE_ISSUER | DEFER_TASKRUN},
};
static const int loads[] = {SOCKETS, 8, 1};

static int servers[SOCKETS], clients[SOCKETS];
static char buffers[SOCKETS][4 * KIB];

/* Keeps `in_flight` requests open, each on a socket of its own, and takes the sockets in turn. */
static void drive(int in_flight) {
    pin(1);
    long sent = 0, answered = 0;
    for (double end = now_us() + RUN_US;; answered++) {
        for (; sent - answered < in_flight && now_us() < end; sent++)
            EXPECT(send(clients[sent % SOCKETS], buffers[0], REQUEST_BYTES, 0) == REQUEST_BYTES);
        if (answered == sent)
            break;
        EXPECT(receive_all(clients[answered % SOCKETS], buffers[0], RESPONSE_BYTES));
    }
    for (int i = 0; i < SOCKETS; i++)
        MUST(shutdown(clients[i], SHUT_WR));
    exit(0);
}

static long serve_epoll(bool drain) {
    int poller = MUST(epoll_create1(0));
    for (int i = 0; i < SOCKETS; i++) {
        struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u32 = i};
        MUST(epoll_ctl(poller, EPOLL_CTL_ADD, servers[i], &event));
    }
    long requests = 0;
    for (int open = SOCKETS; open > 0;) {
        struct epoll_event events[SOCKETS];
        int ready = epoll_wait(poller, events, SOCKETS, -1);
        /* A ring that was closed earlier interrupts its thread once, to clean up. */
        EXPECT(ready >= 0 || errno == EINTR);
        for (int e = 0; e < ready; e++) {
            int i = events[e].data.u32;
            long got = recv(servers[i], buffers[i], sizeof buffers[i], MSG_DONTWAIT);
            if (got == 0) {
                MUST(epoll_ctl(poller, EPOLL_CTL_DEL, servers[i], NULL));
                open--;
                continue;
            }
            EXPECT(got == REQUEST_BYTES);
            if (drain)
                EXPECT(recv(servers[i], buffers[i], sizeof buffers[i], MSG_DONTWAIT) < 0);
            EXPECT(send(servers[i], buffers[i], RESPONSE_BYTES, 0) == RESPONSE_BYTES);
            requests++;
        }
    }
    close(poller);
    return requests;
}

static void push_receive(struct ring *ring, int i) {
    ring_push(ring, IORING_OP_RECV, servers[i], buffers[i], sizeof buffers[i], 0)->user_data = i;
}

static long serve_ring(struct ring *ring) {
    static const char reply[RESPONSE_BYTES];
    for (int i = 0; i < SOCKETS; i++)
        push_receive(ring, i);
    long requests = 0;
    for (int open = SOCKETS; open > 0;) {
        struct completion done = ring_wait(ring);
        if (done.user_data == SENT) {
            EXPECT(done.res == RESPONSE_BYTES);
        } else if (done.res == 0) {
            open--;
        } else {
            EXPECT(done.res == REQUEST_BYTES);
            int i = done.user_data;
            ring_push(ring, IORING_OP_SEND, servers[i], reply, sizeof reply, 0)->user_data = SENT;
            push_receive(ring, i);
            requests++;
        }
    }
    return requests;
}

static double cpu_per_request(const struct method *method, int in_flight) {
    for (int i = 0; i < SOCKETS; i++)
        tcp_pair(&servers[i], &clients[i]);
    pid_t client = spawn();
    if (client == 0)
        drive(in_flight);
    struct ring ring;
    MUST(ring_open(&ring, method->flags));
    double start = cpu_us();
    long requests = method->ring ? serve_ring(&ring) : serve_epoll(method->drain);
    double cpu = (cpu_us() - start) / requests;
    EXPECT(reap(client) == 0);
    ring_close(&ring);
    for (int i = 0; i < SOCKETS; i++) {
        close(servers[i]);
        close(clients[i]);
    }
    return cpu;
}

int main(void) {
    pin(0);
    static double cpu[COUNT(methods)][COUNT(loads)][RUNS];
    for (int run = 0; run < RUNS; run++)
        for (int l = 0; l < COUNT(loads); l++)
            for (int m = 0; m < COUNT(methods); m++)
                cpu[m][l][run] = cpu_per_request(&methods[m], loads[l]);

    printf("%-26s", "server CPU us per request");
    for (int l = 0; l < COUNT(loads); l++)
        printf("%5d in flight", loads[l]);
    for (int m = 0; m < COUNT(methods); m++) {
        printf("\n%-26s", methods[m].name);
        for (int l = 0; l < COUNT(loads); l++)
            printf("%15.2f", median(cpu[m][l], RUNS));
    }
    puts("");
}
