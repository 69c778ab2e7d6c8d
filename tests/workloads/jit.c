/*
 * Puts code in anonymous memory and prints "ready ADDRESS". Runs it for each line, then "done".
 * With an argument, it first makes and maps an empty jit-PID.dump.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern char code_start[] __asm__("__start_jit_code");
extern char code_end[] __asm__("__stop_jit_code");

__attribute__((used, section("jit_code"))) static void count(void) {
    for (volatile int i = 0; i < 500000; i++)
        continue;
}

static void *map_dump(void) {
    char name[32];

    snprintf(name, sizeof(name), "jit-%d.dump", getpid());
    return mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(name, O_RDWR | O_CREAT, 0600),
                0);
}

int main(int argc, char **argv) {
    (void)argv;

    size_t size = (size_t)(code_end - code_start);
    char *code =
        mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (code == MAP_FAILED || (argc > 1 && map_dump() == MAP_FAILED))
        return 1;
    memcpy(code, code_start, size);
    __builtin___clear_cache(code, code + size);
    setlinebuf(stdout);
    printf("ready %p\n", (void *)code);
    while (getchar() != EOF) {
        for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
            ((void (*)(void))(void *)code)();
        puts("done");
    }
    return 0;
}
