/* Linked into a program, copies its code to anonymous memory at the same address, as for huge
 * pages. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern char text_start[] __asm__("_init"), etext[];

__attribute__((constructor)) static void move_text(void) {
    uintptr_t mask = (uintptr_t)getpagesize() - 1;
    char *start = text_start - ((uintptr_t)text_start & mask);
    size_t size = ((size_t)(etext - start) + mask) & ~mask;
    char *copy =
        mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    memcpy(copy, start, size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
        abort();
    mprotect(start, size, PROT_READ | PROT_EXEC);
}
