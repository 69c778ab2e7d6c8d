/*
 * name-offsets FILE [lines]: names the hexadecimal file offsets on standard input through a real
 * resolver and symbolizer. Prints a line for each: the address, then a tab, the symbol, a tab and
 * FILE:LINE for each function. Warnings go to standard error.
 */
#include "tests/unit/local_opener.h"

#include <inttypes.h>
#include <stdio.h>

static void print_answer(const struct frame_query *query) {
    printf("%" PRIx64, query->file_address);
    for (size_t i = 0; i < query->function_count; i++) {
        const struct function_name *function = &query->functions[i];

        printf("\t%s\t%s:%" PRIu32, function->symbol ?: function->name, function->file ?: "??",
               function->line);
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    CLEANUP(array_cleanup) ARRAY(struct frame_query) queries = {0};
    CLEANUP(warnings_deinit) struct warnings warnings = WARNINGS_INIT;
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct quota fds = {.limit = 100}, stored = {.limit = GIB}, memory = {.limit = GIB};
    struct symbolizer_client *symclient;
    struct resolver *resolver;
    char line[32];

    if (argc < 2 || symbolizer_client_new(geteuid(), &fds, &stored, &memory, &symclient) < 0 ||
        resolver_new(symclient, &warnings, &resolver) < 0)
        return EXIT_FAILURE;

    struct frame_query query = {.dso = local_map(resolver, argv[1])};

    while (fgets(line, sizeof(line), stdin)) {
        query.offset = strtoull(line, NULL, 16);
        if (!query.dso || array_push(&queries, query) < 0)
            return EXIT_FAILURE;
    }
    resolver_name(resolver, queries.items, queries.count, argc > 2, &arena);
    ARRAY_FOREACH (answer, &queries)
        print_answer(answer);
    ARRAY_FOREACH (warning, &warnings.list)
        fprintf(stderr, "%s: %s\n", warning->code, warning->message);
    dso_unref(query.dso);
    resolver_free(resolver);
    symbolizer_client_free(symclient);
    return EXIT_SUCCESS;
}
