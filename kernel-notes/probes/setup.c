/* How ring set-up fails. Each case restricts a child of its own, and changes nothing else. */
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "probe.h"
#include "ring.h"

static const struct scenario {
    const char *name;
    int filtered_call;
    unsigned action;
    bool no_memlock, no_files;
    unsigned flags;
} scenarios[] = {
    {.name = "unrestricted"},
    {"seccomp: setup gives EPERM", SYS_io_uring_setup, .action = SECCOMP_RET_ERRNO | EPERM},
    {"seccomp: setup gives ENOSYS", SYS_io_uring_setup, .action = SECCOMP_RET_ERRNO | ENOSYS},
    {"seccomp: enter gives EPERM", SYS_io_uring_enter, .action = SECCOMP_RET_ERRNO | EPERM},
    {"seccomp: setup kills", SYS_io_uring_setup, .action = SECCOMP_RET_KILL_PROCESS},
    {"RLIMIT_MEMLOCK 0", .no_memlock = true},
    {"RLIMIT_NOFILE 0", .no_files = true},
    {"a flag the kernel lacks", .flags = 1U << 31},
};

static void filter(int call, unsigned action) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* Being killed by the filter must not leave a core file. */
    MUST(prctl(PR_SET_DUMPABLE, 0));
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps}));
}

static void restrict_self(const struct scenario *scenario) {
    const struct rlimit zero = {0, 0};
    if (scenario->filtered_call)
        filter(scenario->filtered_call, scenario->action);
    if (scenario->no_files)
        MUST(setrlimit(RLIMIT_NOFILE, &zero));
    if (scenario->no_memlock) {
        MUST(setrlimit(RLIMIT_MEMLOCK, &zero));
        /* CAP_IPC_LOCK would lift the limit. */
        struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
        struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
        MUST(syscall(SYS_capset, &header, none));
    }
}

int main(void) {
    for (int s = 0; s < COUNT(scenarios); s++) {
        printf("%-30s", scenarios[s].name);
        pid_t child = spawn();
        if (child == 0) {
            restrict_self(&scenarios[s]);
            struct ring ring;
            if (ring_open(&ring, scenarios[s].flags) < 0)
                printf("io_uring_setup: %s", strerrorname_np(errno));
            else if (syscall(SYS_io_uring_enter, ring.fd, 0, 0, 0, NULL, 0) < 0)
                printf("io_uring_enter: %s", strerrorname_np(errno));
            else
                printf("works");
            exit(0);
        }
        int killer = reap(child);
        if (killer)
            printf("killed by SIG%s", sigabbrev_np(killer));
        puts("");
    }
}
