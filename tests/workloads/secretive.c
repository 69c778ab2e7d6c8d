/*
 * Follows known.c's --wait protocol. Told to work, it starts a child that makes itself
 * non-dumpable and spins in `secret`; the parent spins in `public`. Both live until the end.
 */
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define SPIN_TICKS (CLOCKS_PER_SEC / 10)

static inline __attribute__((always_inline)) void spin(int stride) {
    for (clock_t end = clock() + SPIN_TICKS; clock() < end;)
        for (volatile int i = 0; i < 100000; i += stride)
            continue;
}

static __attribute__((noinline)) void secret(void) {
    spin(1);
}

static __attribute__((noinline)) void public(void) {
    spin(2);
}

int main(void) {
    int spun[2], ended[2];
    char byte;

    setlinebuf(stdout);
    puts("ready 0");
    if (getchar() == EOF || pipe(spun) < 0 || pipe(ended) < 0)
        return 1;
    if (fork() == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        secret();
        close(spun[1]);
        close(ended[1]);
        return read(ended[0], &byte, 1) != 0;
    }
    public();
    close(spun[1]);
    if (read(spun[0], &byte, 1) != 0)
        return 1;
    puts("done");
    return getchar() == EOF;
}
