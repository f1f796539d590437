/* Keeps constants among its code, where a misplaced probe would change them, and prints how many have
 * changed. */
#include <stdio.h>

enum { TABLE_BYTES = 16384 };

/* `check` returns unless its argument is 0. The table is part of it, and each of its bytes looks like a
 * `ret`. */
__asm__(".text\n"
        ".type check, @function\n"
        "check: test %edi, %edi\n"
        "       jz 1f\n"
        "       ret\n"
        "1:     call abort@PLT\n"
        "table: .fill 8, 1, 0xc3\n"
        ".size check, . - check\n"
        "       .fill 16376, 1, 0xc3\n");
void check(int is_fine);
extern const volatile unsigned char table[TABLE_BYTES];

int main(void) {
    int changed = 0;
    check(1);
    for (int index = 0; index < TABLE_BYTES; index++) {
        changed += table[index] != 0xc3;
    }
    return printf("%d\n", changed) < 0;
}
