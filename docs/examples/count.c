/*
 * Counts what a piece of this very program costs.
 *
 *   cc count.c -o count $(pkg-config --cflags --libs kperf-client) && ./count
 */
#include <inttypes.h>
#include <kperf/client.h>
#include <stdio.h>
#include <unistd.h>

static void work(void) {
    static volatile char memory[16 << 20];

    for (size_t i = 0; i < sizeof(memory); i += 4096)
        memory[i]++;
}

static int measure(struct kperf *client, const struct kperf_config *config) {
    struct kperf_session *session = NULL;
    const struct kperf_counts *counts = NULL;
    int r = kperf_session_open(client, config, &session);

    if (r < 0)
        return r;
    work();
    r = kperf_session_counts(session, KPERF_PER_SYSTEM, &counts);
    for (size_t i = 0; r >= 0 && i < counts->count; i++) {
        const struct kperf_count *count = counts->counts[i];

        if (count->status == KPERF_STATUS_EXACT || count->status == KPERF_STATUS_SCALED)
            printf("%-16s %" PRIu64 "%s\n", count->event, count->value,
                   count->status == KPERF_STATUS_SCALED ? " (estimated)" : "");
        else
            printf("%-16s not counted\n", count->event);
    }
    kperf_result_free(counts);
    kperf_session_close(session);
    return r;
}

int main(void) {
    struct kperf *client;
    struct kperf_config *config;

    if (kperf_new(&client) < 0 || kperf_config_new(&config) < 0 ||
        kperf_config_string(config, KPERF_OPT_EVENT, "task-clock,page-faults,instructions") < 0 ||
        kperf_config_number(config, KPERF_OPT_PID, getpid()) < 0 ||
        kperf_config_number(config, KPERF_OPT_START, 1) < 0)
        return 1;

    int r = kperf_connect(client, NULL);
    if (r >= 0)
        r = measure(client, config);
    if (r < 0)
        fprintf(stderr, "%s %s\n", kperf_last_error(client)->cause,
                kperf_last_error(client)->remedy);
    kperf_config_free(config);
    kperf_free(client);
    return r < 0;
}
