/* A loop whose length in instructions is known. */
#pragma once

#if defined(__aarch64__)
#define COUNT_DOWN "1: subs %0, %0, #1\n b.ne 1b"
#else
#define COUNT_DOWN "1: addi %0, %0, -1\n bnez %0, 1b"
#endif

static inline __attribute__((always_inline)) void run_instructions(long instructions) {
    long rounds = instructions / 2;

    __asm__ volatile(COUNT_DOWN : "+r"(rounds) : : "cc");
}
