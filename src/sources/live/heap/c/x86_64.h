/* All that the recorder knows of x86-64. `record.rs` mirrors `struct caller`. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What the caller of an allocator will have in its registers once the call returns. It lies
 * right below the caller's stack. */
struct caller {
    /* rbx, rbp, and r12 to r15. */
    uint64_t saved[6];
    uint64_t pc;
};

/* Defines the exported function `name`, with these instructions. */
#define FUNCTION(name, code)                                                                                 \
    __asm__(".pushsection .text\n"                                                                           \
            ".globl " #name "\n"                                                                             \
            ".type " #name ", @function\n"                                                                   \
            ".p2align 4\n" #name ":\n"                                                                       \
            ".cfi_startproc\n"                                                                               \
            "endbr64\n" code ".cfi_endproc\n"                                                                \
            ".size " #name ", . - " #name "\n"                                                               \
            ".popsection")

/* Defines `name(a, b, c)`, which calls `body(a, b, c, caller)`. */
#define WITH_CALLER(name, body)                                                                              \
    FUNCTION(name, "sub $56, %rsp\n"                                                                         \
                   ".cfi_adjust_cfa_offset 56\n"                                                             \
                   "lea 8(%rsp), %rcx\n"                                                                     \
                   "mov %rbx, (%rcx)\n"                                                                      \
                   "mov %rbp, 8(%rcx)\n"                                                                     \
                   "mov %r12, 16(%rcx)\n"                                                                    \
                   "mov %r13, 24(%rcx)\n"                                                                    \
                   "mov %r14, 32(%rcx)\n"                                                                    \
                   "mov %r15, 40(%rcx)\n"                                                                    \
                   "call " #body "\n"                                                                        \
                   "add $56, %rsp\n"                                                                         \
                   ".cfi_adjust_cfa_offset -56\n"                                                            \
                   "ret\n")

/* Defines `name(a, b, c)`, which calls `chooser(a, b, c)` and jumps to the function that it returns. */
#define JUMP_TO_RESULT(name, chooser)                                                                        \
    FUNCTION(name, "sub $24, %rsp\n"                                                                         \
                   ".cfi_adjust_cfa_offset 24\n"                                                             \
                   "mov %rdi, (%rsp)\n"                                                                      \
                   "mov %rsi, 8(%rsp)\n"                                                                     \
                   "mov %rdx, 16(%rsp)\n"                                                                    \
                   "call " #chooser "\n"                                                                     \
                   "mov (%rsp), %rdi\n"                                                                      \
                   "mov 8(%rsp), %rsi\n"                                                                     \
                   "mov 16(%rsp), %rdx\n"                                                                    \
                   "add $24, %rsp\n"                                                                         \
                   ".cfi_adjust_cfa_offset -24\n"                                                            \
                   "jmp *%rax\n")

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long fourth __asm__("r10") = d;
    register long fifth __asm__("r8") = e;
    register long sixth __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return number;
}

static inline void copy_bytes(void *to, const void *from, size_t length) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
}
