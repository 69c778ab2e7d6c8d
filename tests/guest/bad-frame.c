/* Sleeps and touches memory while its frame pointer leads to a page that is not there yet. */
#include <sys/mman.h>
#include <time.h>

#define PAGES 20
#define PAGE 4096

/* Built with -ffixed-s0, so that the compiler leaves the frame pointer to us. */
static void set_frame_pointer(const char *value) {
    __asm__ volatile("mv s0, %0" : : "r"(value) : "memory");
}

int main(void) {
    char *memory =
        mmap(NULL, 3 * PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const char *caller;

    if (memory == MAP_FAILED)
        return 1;
    __asm__ volatile("mv %0, s0" : "=r"(caller));
    for (char *at = memory; at < memory + 3 * PAGES * PAGE; at += 3 * PAGE) {
        set_frame_pointer(at + 64);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        set_frame_pointer(at + PAGE + 64);
        *(volatile char *)(at + 2 * PAGE) = 1;
    }
    set_frame_pointer(caller);
    return 0;
}
