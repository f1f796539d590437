/* Makes known file calls in the working folder. The first argument names a scenario. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
#define MUST(call) must((long)(call), #call)

static char block[8192];
static volatile long ignored;

static int must(long result, const char *call) {
    if (result < 0) {
        perror(call);
        exit(1);
    }
    return (int)result;
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int create(const char *name) { return MUST(open(name, O_RDWR | O_CREAT, 0644)); }

static void put(int file, int bytes) { MUST(write(file, block, bytes)); }

static void basics(void) {
    int file = MUST(open("a.log", O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    for (int count = 0; count < 10; count++) {
        put(file, 100);
    }
    ignored = read(file, block, 77);
    MUST(lseek(file, 500, SEEK_SET));
    close(file);
    ignored = write(file, block, 1);
    struct open_how how = {.flags = O_RDONLY | O_NOFOLLOW};
    file = MUST(syscall(SYS_openat2, AT_FDCWD, "a.log", &how, sizeof(how)));
    struct iovec two[] = {{block, 10}, {block, 20}};
    MUST(readv(file, two, 2));
    MUST(sendfile(create("b.log"), file, NULL, 40));
    MUST(copy_file_range(file, NULL, create("c.log"), NULL, 50, 0));
    ignored = open("absent", O_RDONLY);
    ignored = open("", O_RDONLY);
    ignored = syscall(SYS_openat, AT_FDCWD, 8, O_RDONLY);
}

static int pass(int file) {
    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    long control[CMSG_SPACE(sizeof(int)) / sizeof(long)];
    struct cmsghdr *header = (struct cmsghdr *)control;
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    *(int *)CMSG_DATA(header) = file;
    struct iovec bytes = {block, 3};
    struct msghdr message = {NULL, 0, &bytes, 1, control, sizeof(control), 0};
    MUST(sendmsg(ends[0], &message, 0));
    close(file);
    create("in its place");
    MUST(recvmsg(ends[1], &message, 0));
    struct mmsghdr several[] = {{{.msg_iov = &bytes, .msg_iovlen = 1}, 0},
                                {{.msg_iov = &bytes, .msg_iovlen = 1}, 0}};
    MUST(sendmmsg(ends[0], several, 2, 0));
    return *(int *)CMSG_DATA(header);
}

/* Each write has a size of its own. */
static void descriptors(void) {
    put(MUST(dup2(create("duplicated"), 70)), 1);
    put(pass(create("passed")), 2);
    int inherited = create("inherited");
    if (fork() == 0) {
        put(inherited, 3);
        _exit(0);
    }
    wait(NULL);
    for (int round = 0; round < 100; round++) {
        int file = create(round % 2 ? "odd" : "even");
        put(file, 4 + round % 2);
        close(file);
    }
}

static void names(void) {
    MUST(mkdir("one", 0755));
    int folder = MUST(open("one", O_RDONLY));
    int file = MUST(openat(folder, "file", O_WRONLY | O_CREAT, 0644));
    ignored = openat(folder, "../one//./absent", O_RDONLY);
    put(file, 1);
    MUST(renameat(AT_FDCWD, "one", folder, "../two"));
    put(file, 2);
    MUST(linkat(folder, "file", AT_FDCWD, "hard", 0));
    MUST(symlinkat("two/file", AT_FDCWD, "soft"));
    close(MUST(open("soft", O_RDONLY)));
    MUST(chdir("two"));
    MUST(unlinkat(AT_FDCWD, "file", 0));
    put(file, 3);
}

/* Prints what /proc calls each. Their numbers and their kernel objects are reused at once. */
static void folderless(void) {
    for (int round = 0; round < 24; round++) {
        int ends[2] = {-1, -1};
        switch (round % 12 / 2) {
        case 0:
            MUST(pipe(ends));
            break;
        case 1:
            ends[0] = socket(AF_UNIX, SOCK_STREAM, 0);
            break;
        case 2:
            ends[0] = round % 2 ? eventfd(0, 0) : timerfd_create(CLOCK_MONOTONIC, 0);
            break;
        case 3:
            ends[0] = round % 2 ? epoll_create1(0) : (int)syscall(SYS_pidfd_open, getpid(), 0);
            break;
        case 4:
            ends[0] = memfd_create(round % 2 ? "a/b" : "c", 0);
            break;
        default:
            ends[0] = open(round % 2 ? "/proc/self/ns/net" : "/dev/null", O_RDONLY);
        }
        ignored = fsync(MUST(ends[0]));
        char *link, path[256];
        MUST(asprintf(&link, "/proc/self/fd/%d", ends[0]));
        printf("%.*s\n", MUST(readlink(link, path, sizeof(path))), path);
        free(link);
        close(ends[0]);
        close(ends[1]);
    }
}

static void mounts(void) {
    MUST(unshare(CLONE_NEWNS));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    MUST(mkdir("jail", 0755) | mkdir("jail/here", 0755) | mkdir("jail/there", 0755));
    MUST(mount("none", "jail/here", "tmpfs", 0, NULL));
    int file = create("jail/here/file");
    put(file, 1);
    MUST(mount("jail/here", "jail/there", NULL, MS_MOVE, NULL));
    put(file, 2);
    MUST(chroot("jail"));
    put(file, 3);
}

static void odd_names(void) {
    pthread_setname_np(pthread_self(), "=1+1\x1b[2J");
    put(create("a;b\n\"c\",d\xff"), 1);
    char *name = calloc(5001, 1);
    for (int at = 0; name && at < 5000; at++) {
        name[at] = 'x';
    }
    MUST(name ? access(name, F_OK) + 1 : -1);
    for (int depth = 0; depth < 30; depth++) {
        MUST(mkdir(name + 4800, 0755) | chdir(name + 4800));
    }
    free(name);
    put(create("deep"), 2);
}

#ifdef __x86_64__
/* On i386, 4 is write and 20 is getpid. Here they are stat and writev. */
static void as_32_bit(void) {
    char *low = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    long write_call = 4, getpid_call = 20;
    __asm__ volatile("int $0x80" : "+a"(write_call) : "b"(create("low")), "c"(low), "d"(7) : "memory");
    __asm__ volatile("int $0x80" : "+a"(getpid_call));
}
#endif

/* Each call is made on a descriptor, and then on the registered ring of that number. All fail. */
static void rings(void) {
    const unsigned enter_registered = 1U << 4, register_registered = 1U << 31;
    int file = create("no_ring");
    ignored = syscall(SYS_io_uring_enter, file, 0, 0, 0, NULL, 0);
    ignored = syscall(SYS_io_uring_enter, file, 0, 0, enter_registered, NULL, 0);
    ignored = syscall(SYS_io_uring_register, file, 1, NULL, 0);
    ignored = syscall(SYS_io_uring_register, file, 1 | register_registered, NULL, 0);
}

FRAME void often(int file) { MUST(read(file, block, 1)); }
FRAME void seldom(int file) { MUST(read(file, block, 1)); }
FRAME void much(int file) { MUST(read(file, block, 4096)); }

/* Prints its own time. */
static void flood(long calls) {
    int file = MUST(open("/dev/zero", O_RDONLY));
    long began = now();
    for (long call = 0; call < calls; call++) {
        (call % 4 == 3 ? much : call % 4 == 2 ? seldom : often)(file);
    }
    printf("%ld\n", now() - began);
}

static void bytes(long calls) {
    int file = MUST(open("/dev/zero", O_RDONLY));
    long began = now();
    for (long call = 0; call < calls; call++) {
        often(file);
    }
    dprintf(2, "%ld\n", now() - began);
}

FRAME void seek_a(const char *name) { ignored = syscall(SYS_faccessat, AT_FDCWD, name, F_OK); }
FRAME void seek_b(const char *name) { ignored = 1 + syscall(SYS_faccessat, AT_FDCWD, name, F_OK); }

static void many_files(long files) {
    for (long file = 0; file < files; file++) {
        char *name;
        MUST(asprintf(&name, "%s/%ld", file % 4 ? "a" : "b", file));
        (file % 4 ? seek_a : seek_b)(name);
        free(name);
    }
}

static void *late_writer(void *end) {
    pthread_setname_np(pthread_self(), "late");
    usleep(200000);
    put(*(int *)end, 1);
    return NULL;
}

FRAME void wait_for_byte(int file) { MUST(read(file, block, 1)); }

/* Prints the time from the first call's beginning to its end, and then to the second's end. */
static void slow(void) {
    int ends[2];
    pthread_t writer;
    MUST(pipe(ends));
    long began = now();
    pthread_create(&writer, NULL, late_writer, ends + 1);
    wait_for_byte(ends[0]);
    long ended = now();
    usleep(100000);
    ignored = fsync(ends[0]);
    printf("%ld %ld\n", ended - began, now() - began);
}

static void serve(void) {
    int file = create("early.log");
    dprintf(1, "ready\n");
    for (;;) {
        MUST(pwrite(file, block, 10, 0));
        usleep(1000);
    }
}

int main(int count, char **words) {
#define SCENARIO(name, ...)                                                                                  \
    if (count > 1 && !strcmp(words[1], #name)) {                                                             \
        name(__VA_ARGS__);                                                                                   \
        return 0;                                                                                            \
    }
    long number = count > 2 ? strtol(words[2], NULL, 10) : 0;
    SCENARIO(basics)
    SCENARIO(descriptors)
    SCENARIO(names)
    SCENARIO(folderless)
    SCENARIO(mounts)
    SCENARIO(odd_names)
    SCENARIO(rings)
#ifdef __x86_64__
    SCENARIO(as_32_bit)
#endif
    SCENARIO(flood, number)
    SCENARIO(bytes, number)
    SCENARIO(many_files, number)
    SCENARIO(slow)
    SCENARIO(serve)
    return 2;
}
