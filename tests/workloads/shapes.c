/*
 * Stacks of known shapes, with one page fault at the tip of each. Sample with -e page-faults -c 1.
 *
 *   shapes hostile N   N faults in markup(), in a thread named to break whatever shows it
 *   shapes paths D     a fault at the end of each of the 2^D ways through left() and right()
 *   shapes inlined N   N faults in inner(), which is inlined into outer()
 */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, used))
#define INLINE static inline __attribute__((always_inline))

static volatile char *page;
static size_t page_size;

/* A macro, so that it adds no inlined frame. */
#define FAULT() (madvise((void *)page, page_size, MADV_DONTNEED), *page = 1)

/* A test renames it with objcopy. */
NOINLINE static void markup(long count) {
    while (count-- > 0)
        FAULT();
    page[1] = 3;
}

static void branch(long depth);

/* They store different values, or the compiler would merge them. */
NOINLINE static void left(long depth) {
    branch(depth);
    page[1] = 1;
}

NOINLINE static void right(long depth) {
    branch(depth);
    page[1] = 2;
}

NOINLINE static void branch(long depth) {
    if (depth == 0) {
        FAULT();
        return;
    }
    left(depth - 1);
    right(depth - 1);
}

INLINE void inner(void) {
    FAULT();
}

NOINLINE static void outer(long count) {
    while (count-- > 0)
        inner();
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: shapes hostile|paths|inlined N");
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    page = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        err(1, "mmap");
    if (strcmp(argv[1], "hostile") == 0) {
        prctl(PR_SET_NAME, "=a;\"b,\\\n\033[2J\xff");
        markup(atol(argv[2]));
    } else if (strcmp(argv[1], "paths") == 0) {
        branch(atol(argv[2]));
    } else {
        outer(atol(argv[2]));
    }
    return 0;
}
