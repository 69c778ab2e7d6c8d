/*
 * Samples a process, by default this one, for a second, and prints each sample's call stack.
 *
 *   cc sample.c -o sample $(pkg-config --cflags --libs kperf-client) && ./sample PID
 */
#include <inttypes.h>
#include <kperf/client.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int print_samples(struct kperf_session *session) {
    const struct kperf_summary *summary = kperf_session_info(session)->summary;
    const struct kperf_sample *sample;
    struct kperf_reader *reader = NULL;
    int r = kperf_reader_new(session, 0, &reader);

    while (r >= 0 && (r = kperf_reader_next(reader, 0, &sample)) > 0) {
        printf("%s/%d:", sample->comm, sample->tid);
        for (const struct kperf_stack *stack = sample->stack; stack; stack = stack->caller)
            printf(" %s%s", stack->frame->name, stack->caller ? " <" : "");
        putchar('\n');
    }
    printf("%" PRIu64 " samples, %" PRIu64 " missed\n", summary->samples,
           summary->lost + summary->dropped);
    kperf_reader_free(reader);
    return r;
}

int main(int argc, char **argv) {
    struct kperf *client;
    struct kperf_config *config;
    struct kperf_session *session = NULL;

    if (kperf_new(&client) < 0 || kperf_config_new(&config) < 0 ||
        kperf_config_number(config, KPERF_OPT_KIND, KPERF_KIND_SAMPLING) < 0 ||
        kperf_config_number(config, KPERF_OPT_CALL_GRAPH, KPERF_CALL_GRAPH_AUTO) < 0 ||
        kperf_config_number(config, KPERF_OPT_PID, argc > 1 ? atoi(argv[1]) : getpid()) < 0)
        return 1;

    int r = kperf_connect(client, NULL);
    if (r >= 0)
        r = kperf_session_open(client, config, &session);
    if (r >= 0)
        r = kperf_collect(&session, 1, 1000);
    if (r >= 0)
        r = print_samples(session);
    if (r < 0)
        fprintf(stderr, "%s %s\n", kperf_last_error(client)->cause,
                kperf_last_error(client)->remedy);
    kperf_session_close(session);
    kperf_config_free(config);
    kperf_free(client);
    return r < 0;
}
