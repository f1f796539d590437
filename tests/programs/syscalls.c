/* Makes known calls beyond those on files. The first argument names a scenario. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) must((long)(call), #call)

static char block[64];

static int must(long result, const char *call) {
    if (result < 0) {
        perror(call);
        exit(1);
    }
    return (int)result;
}

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

static struct address loopback(int family) {
    struct address address = {.length = sizeof(struct sockaddr_in6)};
    if (family == AF_INET) {
        address.v4 = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    } else {
        address.v6 = (struct sockaddr_in6){AF_INET6, .sin6_addr = in6addr_loopback};
    }
    return address;
}

/* Prints the socket's port with a name for it. */
static struct address own_address(int socket, const char *name) {
    struct address address = {.length = sizeof(address.local)};
    MUST(getsockname(socket, &address.any, &address.length));
    dprintf(1, "%s %d\n", name, ntohs(address.v4.sin_port));
    return address;
}

static int bound(struct address address, int type) {
    int own = MUST(socket(address.any.sa_family, type, 0));
    MUST(bind(own, &address.any, address.length));
    return own;
}

/* A child writes to the connection that it inherits. */
static void converse(int listener, struct address address) {
    MUST(listen(listener, 1));
    int client = MUST(socket(address.any.sa_family, SOCK_STREAM, 0));
    MUST(connect(client, &address.any, address.length));
    int server = MUST(accept(listener, NULL, NULL));
    if (MUST(fork()) == 0) {
        _exit(write(client, block, 5) != 5);
    }
    MUST(recv(server, block, 5, MSG_WAITALL));
    wait(NULL);
    if (address.any.sa_family != AF_UNIX) {
        own_address(client, "CLIENT");
    }
}

static void tcp(int family) {
    int listener = bound(loopback(family), SOCK_STREAM);
    converse(listener, own_address(listener, "SERVER"));
}

static void udp(int family) {
    int one = bound(loopback(family), SOCK_DGRAM), two = bound(loopback(family), SOCK_DGRAM);
    int sender = bound(loopback(family), SOCK_DGRAM);
    struct address first = own_address(one, "ONE"), second = own_address(two, "TWO");
    struct address from = own_address(sender, "SENDER");
    struct iovec bytes = {block, 2};
    MUST(sendto(sender, block, 1, 0, &first.any, first.length));
    MUST(sendmsg(sender, &(struct msghdr){&second, second.length, &bytes, 1, NULL, 0, 0}, 0));
    MUST(recvfrom(one, block, 1, 0, &from.any, &from.length));
    MUST(recvmsg(two, &(struct msghdr){&from, from.length, &bytes, 1, NULL, 0, 0}, 0));
    MUST(connect(sender, &first.any, first.length));
    MUST(write(sender, block, 3));
    MUST(connect(sender, &second.any, second.length));
    MUST(write(sender, block, 4));
    /* There is room for the port but not for the host, and then there is no buffer. */
    MUST(recvfrom(one, block, 3, 0, &from.any, &(socklen_t){4}));
    MUST(recv(two, block, 4, 0));
}

static void local(void) {
    struct address named = {.local = {AF_UNIX, "named.sock"}, .length = sizeof(named.local)};
    converse(bound(named, SOCK_STREAM), named);
    struct address abstract = {.local = {AF_UNIX, ""}, .length = sizeof(abstract.local)};
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling): it is bounded.
    MUST(snprintf(abstract.local.sun_path + 1, 20, "%d", getpid()));
    dprintf(1, "PID %d\n", getpid());
    converse(bound(abstract, SOCK_STREAM), abstract);
    struct address absent = {.local = {AF_UNIX, "absent.sock"}, .length = sizeof(absent.local)};
    MUST(connect(MUST(socket(AF_UNIX, SOCK_STREAM, 0)), &absent.any, absent.length) + 1);
}

/* Goes on using a connection that it has made before it says that it is ready. */
static void serve(void) {
    int listener = bound(loopback(AF_INET), SOCK_STREAM);
    struct address address = {.length = sizeof(address.local)};
    MUST(listen(listener, 1) | getsockname(listener, &address.any, &address.length));
    int client = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(connect(client, &address.any, address.length));
    int server = MUST(accept(listener, NULL, NULL));
    FILE *file = fopen("port", "w");
    MUST(file ? dprintf(fileno(file), "%d", ntohs(address.v4.sin_port)) | fclose(file) : -1);
    dprintf(1, "ready\n");
    for (;;) {
        MUST(write(client, block, 1));
        MUST(read(server, block, 1));
        usleep(1000);
    }
}

static void on_signal(int number) { (void)number; }

static void *end_thread(void *unused) { return unused; }

static void refuse(unsigned number) {
    struct sock_filter refusal[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, refusal}));
}

static void *open_absent(void *unused) {
    syscall(SYS_openat, -100, "absent", 0);
    return unused;
}

/* A thread and a child each begin with a call that seccomp refuses. */
static void refused(void) {
    pthread_t thread;
    refuse(SYS_openat);
    refuse(SYS_execve);
    refuse(9999);
    pthread_create(&thread, NULL, open_absent, NULL);
    pthread_join(thread, NULL);
    if (MUST(fork()) == 0) {
        execl("absent", "absent", NULL);
        syscall(9999);
        _exit(0);
    }
    wait(NULL);
}

/* Calls that end in other ways than by returning to their caller. `program` is this one. */
static void odd_ends(char *program) {
    /* The signal is pending, so it interrupts the wait at once. */
    sigset_t none, one;
    MUST(sigemptyset(&none) | sigemptyset(&one) | sigaddset(&one, SIGUSR1));
    MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL));
    MUST(sigprocmask(SIG_BLOCK, &one, NULL) | kill(getpid(), SIGUSR1));
    sigsuspend(&none);

    refuse(SYS_getppid);
    syscall(SYS_getppid);

    char *words[] = {program, "nothing", NULL};
    if (MUST(fork()) == 0) {
        execv("absent", words);
        syscall(SYS_execveat, -100, program, words, NULL, 0);
    }
    wait(NULL);
    MUST(munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096));
}

static int ends[2];

static void give_byte(int number) {
    (void)number;
    MUST(write(ends[1], block, 1));
}

/* A child signals this process once it sleeps in its read, which the kernel starts again after the handler.
 */
static void restart(void) {
    MUST(pipe(ends));
    MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = give_byte, .sa_flags = SA_RESTART}, NULL));
    if (MUST(fork()) == 0) {
        execlp("sh", "sh", "-c",
               "until grep -q ') S' /proc/$PPID/stat; do sleep 0.01; done; kill -USR1 $PPID", NULL);
    }
    MUST(read(ends[0], block, 1));
    wait(NULL);
}

static void unusual(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, end_thread, NULL);
    pthread_join(thread, NULL);
    syscall(500);
    syscall(9999);
    syscall(9999);
    syscall(10000);
}

static void *run_again(void *program) {
    MUST(execl(program, program, "nothing", NULL));
    return NULL;
}

static void thread_execs(char *program) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_again, program);
    pause();
}

int main(int count, char **words) {
#define SCENARIO(name, call)                                                                                 \
    if (count > 1 && !strcmp(words[1], name)) {                                                              \
        call;                                                                                                \
        return 0;                                                                                            \
    }
    SCENARIO("tcp4", tcp(AF_INET))
    SCENARIO("tcp6", tcp(AF_INET6))
    SCENARIO("udp4", udp(AF_INET))
    SCENARIO("udp6", udp(AF_INET6))
    SCENARIO("unix", local())
    SCENARIO("serve", serve())
    SCENARIO("odd_ends", odd_ends(words[0]))
    SCENARIO("refused", refused())
    SCENARIO("restart", restart())
    SCENARIO("unusual", unusual())
    SCENARIO("thread_execs", thread_execs(words[0]))
    SCENARIO("nothing", (void)0)
    return 2;
}
