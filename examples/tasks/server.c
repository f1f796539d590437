/* A leak for docs/tasks.md. Each request allocates a reply and a session, and frees only the reply. */
#include <stdlib.h>
#include <unistd.h>

enum { REQUESTS = 1500, REPLY_BYTES = 262144, SESSION_BYTES = 65536 };

/* They are volatile so that the compiler keeps the allocations. */
static void *volatile reply;
static void *volatile session;

static void open_session(void) { session = calloc(1, SESSION_BYTES); }

static void send_reply(void) {
    reply = malloc(REPLY_BYTES);
    free(reply);
}

static void handle_request(void) {
    open_session();
    send_reply();
}

int main(void) {
    for (int request = 0; request < REQUESTS; request++) {
        handle_request();
        usleep(1000);
    }
    return 0;
}
