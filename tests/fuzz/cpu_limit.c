/* Makes the soft RLIMIT_CPU end a run in good order: libFuzzer itself can only limit wall time. */
#include <signal.h>

static void on_cpu_limit(int number) {
    (void)number;
    (void)raise(SIGUSR1);
}

__attribute__((constructor)) static void handle_cpu_limit(void) {
    (void)signal(SIGXCPU, on_cpu_limit);
}
