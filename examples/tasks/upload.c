/* A regression for docs/tasks.md. -DVERIFY stands for a change that adds a costly check of each block. */
#include <stdio.h>

enum { BLOCKS = 1000, BLOCK_BYTES = 65536 };

static unsigned char block[BLOCK_BYTES];
static unsigned state = 1;

static void encode_block(void) {
    for (int at = 0; at < BLOCK_BYTES; at++) {
        state = (state * 1103515245U) + 12345U;
        block[at] = state >> 24;
    }
}

#ifdef VERIFY
static void verify_block(void) {
    for (int at = 0; at < BLOCK_BYTES; at++) {
        state = (state % 65521U * 31U) + block[at];
    }
}
#endif

int main(void) {
    for (int number = 0; number < BLOCKS; number++) {
        encode_block();
#ifdef VERIFY
        verify_block();
#endif
    }
    printf("sent %d blocks, the last ending in %d\n", BLOCKS, block[BLOCK_BYTES - 1]);
    return 0;
}
