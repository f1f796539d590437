/* Takes and gives back memory as it is told to, one command an argument or a line of input.
 *
 * It begins three threads that wait, and has waited for a timer and for a lock.
 * "grow N" and "shrink N" count in MiB, "leak N" grows by a MiB every 20 ms, "fork" leaves a child
 * that shares all of it, "child N" has a child grow and exit, and "signal N" sends itself that signal.
 * "worker N" leaves a child that grows once there is a file `go`. It answers each with a line. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))

enum { PAGE = 4096, MIB = 1 << 20, MAX_BLOCKS = 8192 };

static void *volatile blocks[MAX_BLOCKS];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t begun;

FRAME void bloat(long mebibytes, useconds_t rest) {
    for (; mebibytes > 0 && count < MAX_BLOCKS; mebibytes--) {
        char *block = malloc(MIB);
        for (int at = 0; block && at < MIB; at += PAGE) {
            block[at] = 1;
        }
        blocks[count++] = block;
        if (rest) {
            usleep(rest);
        }
    }
}

FRAME void in_child(long mebibytes) {
    if (fork() == 0) {
        bloat(mebibytes, 20000);
        _exit(0);
    }
    wait(NULL);
}

FRAME void start_worker(long mebibytes) {
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (access("go", F_OK) != 0) {
            usleep(1000);
        }
        bloat(mebibytes, 0);
        puts("grown");
        (void)fflush(stdout);
        pause();
    }
}

FRAME void contend(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
}

FRAME void *idle(void *unused) {
    pthread_barrier_wait(&begun);
    contend();
    pthread_barrier_wait(&begun);
    pause();
    return unused;
}

FRAME void nap(void) { usleep(100000); }

FRAME void start_pool(void) {
    pthread_barrier_init(&begun, NULL, 4);
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL);
    }
    pthread_barrier_wait(&begun);
    nap();
    pthread_mutex_unlock(&lock);
    pthread_barrier_wait(&begun);
}

FRAME void obey(const char *command) {
    long number = strtol(command + strcspn(command, "0123456789"), NULL, 10);
    if (!strncmp(command, "grow", 4)) {
        bloat(number, 0);
    } else if (!strncmp(command, "leak", 4)) {
        bloat(number, 20000);
    } else if (!strncmp(command, "shrink", 6)) {
        for (; number > 0 && count > 0; number--) {
            free(blocks[--count]);
        }
    } else if (!strncmp(command, "child", 5)) {
        in_child(number);
    } else if (!strncmp(command, "worker", 6)) {
        start_worker(number);
    } else if (!strncmp(command, "fork", 4) && fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    } else if (!strncmp(command, "signal", 6)) {
        (void)raise((int)number);
    }
    puts("done");
    (void)fflush(stdout);
}

int main(int argc, char **argv) {
    start_pool();
    for (int i = 1; i < argc; i++) {
        obey(argv[i]);
    }
    for (char line[64]; fgets(line, sizeof(line), stdin);) {
        obey(line);
    }
    return 0;
}
