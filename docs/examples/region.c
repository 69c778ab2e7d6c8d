/*
 * Measures small regions of its own code, with no round trip. It needs the right 'self-read'.
 *
 *   cc region.c -o region $(pkg-config --cflags --libs kperf-client) && ./region
 */
#include <inttypes.h>
#include <kperf/client.h>
#include <stdio.h>

static volatile char memory[256][65536];

static void touch(size_t first_page, size_t pages) {
    for (size_t i = first_page; i < first_page + pages; i++)
        memory[i][0] = 1;
}

static int measure(struct kperf_self *self, size_t pages) {
    const struct kperf_counts *counts;
    int r = kperf_self_begin(self);

    touch(pages, pages);
    if (r < 0 || (r = kperf_self_end(self, &counts)) < 0)
        return r;
    printf("%3zu pages:", pages);
    for (size_t i = 0; i < counts->count; i++)
        printf(" %s%" PRIu64 " %s", counts->counts[i]->status == KPERF_STATUS_EXACT ? "" : "~",
               counts->counts[i]->value, counts->counts[i]->event);
    putchar('\n');
    return 0;
}

int main(int argc, char **argv) {
    struct kperf *client;
    struct kperf_self *self = NULL;

    if (kperf_new(&client) < 0)
        return 1;

    int r = kperf_connect(client, NULL);

    if (r >= 0)
        r = kperf_self_open(client, argc > 1 ? argv[1] : "page-faults,task-clock", &self);
    for (size_t pages = 1; r >= 0 && pages <= 100; pages *= 10)
        r = measure(self, pages);
    if (r < 0)
        fprintf(stderr, "%s %s\n", kperf_last_error(client)->cause,
                kperf_last_error(client)->remedy);
    kperf_self_close(self);
    kperf_free(client);
    return r < 0;
}
