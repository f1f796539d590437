/* All that the recorder knows of 64-bit Arm. `x86_64.h` says what each part is for. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct caller {
    /* x19 to x29. */
    uint64_t saved[11];
    uint64_t pc;
};

/* `hint 34` is `bti c`, which older assemblers do not know by name. */
#define FUNCTION(name, code)                                                                                 \
    __asm__(".pushsection .text\n"                                                                           \
            ".globl " #name "\n"                                                                             \
            ".type " #name ", %function\n"                                                                   \
            ".p2align 4\n" #name ":\n"                                                                       \
            ".cfi_startproc\n"                                                                               \
            "hint 34\n" code ".cfi_endproc\n"                                                                \
            ".size " #name ", . - " #name "\n"                                                               \
            ".popsection")

#define WITH_CALLER(name, body)                                                                              \
    FUNCTION(name, "stp x19, x20, [sp, -96]!\n"                                                              \
                   ".cfi_adjust_cfa_offset 96\n"                                                             \
                   "stp x21, x22, [sp, 16]\n"                                                                \
                   "stp x23, x24, [sp, 32]\n"                                                                \
                   "stp x25, x26, [sp, 48]\n"                                                                \
                   "stp x27, x28, [sp, 64]\n"                                                                \
                   "stp x29, x30, [sp, 80]\n"                                                                \
                   ".cfi_offset 30, -8\n"                                                                    \
                   "mov x3, sp\n"                                                                            \
                   "bl " #body "\n"                                                                          \
                   "ldr x30, [sp, 88]\n"                                                                     \
                   "add sp, sp, 96\n"                                                                        \
                   ".cfi_restore 30\n"                                                                       \
                   ".cfi_adjust_cfa_offset -96\n"                                                            \
                   "ret\n")

#define JUMP_TO_RESULT(name, chooser)                                                                        \
    FUNCTION(name, "stp x0, x1, [sp, -32]!\n"                                                                \
                   ".cfi_adjust_cfa_offset 32\n"                                                             \
                   "stp x2, x30, [sp, 16]\n"                                                                 \
                   ".cfi_offset 30, -8\n"                                                                    \
                   "bl " #chooser "\n"                                                                       \
                   "mov x16, x0\n"                                                                           \
                   "ldp x2, x30, [sp, 16]\n"                                                                 \
                   "ldp x0, x1, [sp], 32\n"                                                                  \
                   ".cfi_restore 30\n"                                                                       \
                   ".cfi_adjust_cfa_offset -32\n"                                                            \
                   "br x16\n")

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}

/* The accesses are volatile, or the compiler would make a call of `memcpy` of the loop. */
static inline void copy_bytes(void *to, const void *from, size_t length) {
    typedef volatile uint64_t __attribute__((aligned(1), may_alias)) word;
    size_t done = 0;
    for (; done + 8 <= length; done += 8) {
        *(word *)((char *)to + done) = *(const word *)((const char *)from + done);
    }
    for (; done < length; done++) {
        ((volatile char *)to)[done] = ((const char *)from)[done];
    }
}
