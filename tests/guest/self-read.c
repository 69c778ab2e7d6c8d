/*
 * self-read EVENTS MILLIONS: measures that many million instructions of its own in one region, and
 * prints how it read them, then "STATUS VALUE" for each event, and an empty region's first count.
 */
#include <err.h>
#include <inttypes.h>
#include <kperf/client.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "count-down.h"

static struct kperf *client;
static struct kperf_self *self;
static const struct kperf_counts *counts;

static void must(int r) {
    if (r < 0)
        errx(EXIT_FAILURE, "%s", kperf_last_error(client)->cause);
}

static const char *way(void) {
    return kperf_self_used_registers(self) ? "registers" : "read";
}

static void *read_from_another_thread(void *unused) {
    must(kperf_self_read(self, &counts));
    printf("other-thread %s\n", way());
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    int status = -1;

    if (argc != 3 || kperf_new(&client) < 0)
        return EXIT_FAILURE;
    must(kperf_connect(client, NULL));
    must(kperf_self_open(client, argv[1], &self));
    must(kperf_self_begin(self));
    run_instructions(atol(argv[2]) * 1000000);
    must(kperf_self_end(self, &counts));
    printf("way %s\ntime %" PRIu64 "\n", way(), counts->elapsed_ns);
    for (size_t i = 0; i < counts->count; i++)
        printf("%s %" PRIu64 "\n", counts->counts[i]->status ? "scaled" : "exact",
               counts->counts[i]->value);
    must(kperf_self_begin(self));
    must(kperf_self_end(self, &counts));
    printf("empty %" PRIu64 "\n", counts->counts[0]->value);

    if (pthread_create(&thread, NULL, read_from_another_thread, NULL) || pthread_join(thread, NULL))
        return EXIT_FAILURE;
    /* The child lacks the pages that the registers are read by. */
    if (fork() == 0) {
        int r = kperf_self_read(self, &counts);

        kperf_self_close(self);
        _exit(r >= 0);
    }
    wait(&status);
    kperf_self_close(self);
    kperf_free(client);
    return status != 0;
}
