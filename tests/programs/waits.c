/* Waits in known places. Each scenario prints, as JSON, the nanoseconds that it measured itself. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define MUST(call) ((call) < 0 ? (perror(#call), exit(99)) : (void)0)

/* Adds the time that `call` takes to `wall`, and its time off the CPU to `off`. */
#define MEASURE(times, call)                                                                                 \
    do {                                                                                                     \
        long long began = now(CLOCK_MONOTONIC), ran = now(CLOCK_THREAD_CPUTIME_ID);                          \
        call;                                                                                                \
        ran = now(CLOCK_THREAD_CPUTIME_ID) - ran;                                                            \
        began = now(CLOCK_MONOTONIC) - began;                                                                \
        (times).wall += began;                                                                               \
        (times).off += began - ran;                                                                          \
    } while (0)

struct times {
    atomic_llong wall;
    atomic_llong off;
};

static int there[2];
static int back[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned long result;

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void print(const char *name, struct times *times) {
    printf("\"%s\": {\"wall\": %lld, \"off\": %lld}, ", name, times->wall + 0, times->off + 0);
}

static pthread_t spawn(void *(*body)(void *)) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 512 << 10);
    MUST(-pthread_create(&thread, &attributes, body, NULL));
    return thread;
}

static void send(int pipe[2], char byte) { MUST(write(pipe[1], &byte, 1)); }

static char receive(int pipe[2]) {
    char byte = 0;
    MUST(read(pipe[0], &byte, 1)); // NOLINT(clang-analyzer-unix.BlockInCriticalSection): on purpose.
    return byte;
}

static void stay_on_this_cpu(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    MUST(sched_setaffinity(0, sizeof(cpus), &cpus));
}

FRAME void burn(long long microseconds) {
    for (long long end = now(CLOCK_THREAD_CPUTIME_ID) + microseconds * 1000;
         now(CLOCK_THREAD_CPUTIME_ID) < end;) {
        for (long round = 0; round < (microseconds < 1000 ? 100 : 100000); round++) {
            result += round;
        }
    }
}

FRAME void long_nap(void) { usleep(400000); }

FRAME void short_naps(void) {
    for (int nap = 0; nap < 300; nap++) {
        usleep(1000);
    }
}

FRAME void compute(void) { burn(300000); }

FRAME void naps(void) {
    static struct times times[3];
    MEASURE(times[0], short_naps());
    MEASURE(times[1], long_nap());
    MEASURE(times[2], compute());
    print("short_naps", &times[0]);
    print("long_nap", &times[1]);
    print("compute", &times[2]);
}

FRAME void *writer(void *unused) {
    prctl(PR_SET_NAME, "writer");
    usleep(300000);
    send(there, 0);
    compute();
    return unused;
}

FRAME void await_writer(void) { receive(there); }

/* Until the child has ended, the parent's sleep is of the kind that disks cause. */
FRAME void await_child(void) {
    // NOLINTBEGIN(bugprone-unsafe-functions,clang-analyzer-*fork): that is the point.
    if (vfork() == 0) {
        usleep(200000);
        _exit(0);
    }
    // NOLINTEND(bugprone-unsafe-functions,clang-analyzer-*fork)
}

FRAME void causes(void) {
    static struct times times[3];
    stay_on_this_cpu();
    MEASURE(times[0], await_child());
    pthread_t thread = spawn(writer);
    MEASURE(times[1], await_writer());
    MEASURE(times[2], compute());
    pthread_join(thread, NULL);
    print("await_child", &times[0]);
    print("await_writer", &times[1]);
    print("compute", &times[2]);
}

FRAME void *holder(void *unused) {
    pthread_mutex_lock(&lock);
    send(back, 0);
    long_nap();
    pthread_mutex_unlock(&lock);
    return unused;
}

FRAME void contend(void) { pthread_mutex_lock(&lock); }

FRAME void time_out(void) {
    static int word;
    for (int wait = 0; wait < 4; wait++) {
        syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_nsec = 150000000});
    }
}

FRAME void locks(void) {
    static struct times times[2];
    spawn(holder);
    receive(back);
    MEASURE(times[0], contend());
    MEASURE(times[1], time_out());
    print("contend", &times[0]);
    print("time_out", &times[1]);
}

FRAME void *echo(void *unused) {
    for (;;) {
        char delay = receive(there);
        if (delay) {
            burn(delay);
        }
        send(back, 0);
    }
    return unused;
}

FRAME void round_trip(char delay) {
    send(there, delay);
    receive(back);
}

FRAME void near(void) { round_trip(0); }
FRAME void far(void) { round_trip(30); }

/* Waits of two lengths take turns, which a fixed rhythm of samples would tell apart wrongly. */
FRAME void uneven_storm(int rounds) {
    static struct times times[2];
    stay_on_this_cpu();
    spawn(echo);
    while (rounds--) {
        MEASURE(times[0], near());
        MEASURE(times[1], far());
    }
    print("near", &times[0]);
    print("far", &times[1]);
}

FRAME void storm(int rounds) {
    static struct times times;
    stay_on_this_cpu();
    spawn(echo);
    MEASURE(times, while (rounds--) near());
    print("near", &times);
}

static struct times *shared;

FRAME void *member(void *unused) {
    MEASURE(*shared, long_nap());
    return unused;
}

FRAME void crowd(int count) {
    pthread_t *threads = calloc(count + 1, sizeof(*threads));
    for (int at = 0; at < count; at++) {
        threads[at] = spawn(member);
    }
    for (int at = 0; at < count; at++) {
        pthread_join(threads[at], NULL);
    }
    free(threads);
    print("member", shared);
}

/* It reads the clocks itself, since on a busy machine it is often preempted at a reading. */
FRAME void brief_life(struct times *own) { MEASURE(*own, usleep(2000)); }

/* A new process every millisecond or so. */
FRAME void brood(int count) {
    while (count--) {
        if (fork() == 0) {
            struct times own = {0};
            brief_life(&own);
            shared->wall += own.wall;
            shared->off += own.off;
            _exit(0);
        }
        usleep(700);
        waitpid(-1, NULL, WNOHANG);
    }
    while (wait(NULL) > 0) {}
    print("brief_life", shared);
}

FRAME void parked(void) {
    send(back, 0);
    receive(there);
}

FRAME void nest(int depth) {
    volatile char room[1000] = {0};
    depth ? nest(depth - 1) : parked();
    result += room[0];
}

FRAME void *deep(void *unused) {
    prctl(PR_SET_NAME, "deep");
    nest(200);
    return unused;
}

FRAME void handler(int signal) {
    parked();
    result += signal;
}

FRAME void *interrupted(void *unused) {
    static char own_stack[64 << 10];
    prctl(PR_SET_NAME, "\033[1minterrupted");
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof(own_stack)}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    return unused;
}

FRAME void *locked_out(void *unused) {
    prctl(PR_SET_NAME, "locked-out");
    send(back, 0);
    contend();
    return unused;
}

FRAME void *busy(void *unused) {
    prctl(PR_SET_NAME, "busy");
    send(back, 0);
    burn(600000000);
    return unused;
}

/* Threads that stay where they are, and with `is_busy` one that never waits. */
FRAME void serve(int is_busy) {
    void *(*const bodies[])(void *) = {deep, interrupted, locked_out, busy};
    contend();
    for (int at = 0; at < 3 + is_busy; at++) {
        spawn(bodies[at]);
        receive(back);
    }
    usleep(100000);
    puts("");
    fflush(stdout);
    pause();
}

int main(int count, char **words) {
    const char *scenario = count > 1 ? words[1] : "";
    int number = count > 2 ? (int)strtol(words[2], NULL, 10) : 0;
    MUST(pipe(there));
    MUST(pipe(back));
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    printf("{");
    if (!strcmp(scenario, "naps")) {
        naps();
    } else if (!strcmp(scenario, "causes")) {
        causes();
    } else if (!strcmp(scenario, "locks")) {
        locks();
    } else if (!strcmp(scenario, "storm")) {
        storm(number);
    } else if (!strcmp(scenario, "uneven-storm")) {
        uneven_storm(number);
    } else if (!strcmp(scenario, "crowd")) {
        crowd(number);
    } else if (!strcmp(scenario, "brood")) {
        brood(number);
    } else if (!strcmp(scenario, "serve")) {
        serve(number);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("\"switches\": %ld}\n", usage.ru_nvcsw + usage.ru_nivcsw);
    return 0;
}
