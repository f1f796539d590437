/* A slow program for docs/tasks.md. It counts distinct words, and searches a list for each one. */
#include <stdio.h>
#include <string.h>

enum { WORDS = 40000, DISTINCT = 12007, LENGTH = 16 };

static char seen[DISTINCT][LENGTH];
static int seen_count;

static int find_word(const char *word) {
    for (int at = 0; at < seen_count; at++) {
        if (strcmp(seen[at], word) == 0) {
            return at;
        }
    }
    return -1;
}

static void add_word(const char *word) {
    if (find_word(word) < 0) {
        memcpy(seen[seen_count++], word, LENGTH);
    }
}

int main(void) {
    for (int number = 0; number < WORDS; number++) {
        char word[LENGTH] = {0};
        snprintf(word, sizeof word, "word%d", number * 7919 % DISTINCT);
        add_word(word);
    }
    printf("%d distinct words\n", seen_count);
    return 0;
}
