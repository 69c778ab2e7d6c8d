/* The hottest functions, live. */
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/top/screen.h"
#include "client/kperfctl/top/window.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

#define REFRESH_NS NS_PER_S
#define BURST 4096
#define CALLER_DEPTH 64
#define CALLER_LEAST_PERCENT 0.5
#define SEARCH_BYTES_MAX 200

static const char help[] = "Keys\n"
                           " Up Down j k    Move; Page Up and Page Down move by half a screen\n"
                           " Enter Right    Show the callers of the function\n"
                           " Esc Left       Go back, or end the search\n"
                           " /              Show only the rows that hold some text\n"
                           " s              Sort by self, total, module, thread or CPU\n"
                           " e              Show the next event\n"
                           " p Space        Pause; going on starts afresh\n"
                           " r              Start afresh\n"
                           " ? h            Show this help\n"
                           " q              Quit\n"
                           "\n"
                           " Self is the share of the last 10 to 20 s spent in the function.\n"
                           " Total adds all that it calls. A search changes neither.\n";

static const struct top_order {
    const char *name;
    struct sort_order sort;
} orders[] = {
    {"self", {.keys = KEY_FUNCTION}}, {"total", {.keys = KEY_FUNCTION, .by_total = true}},
    {"module", {.keys = KEY_MODULE}}, {"thread", {.keys = KEY_THREAD}},
    {"CPU", {.keys = KEY_CPU}},
};

struct top {
    struct run *run;
    struct screen screen;
    struct window window;
    size_t order;
    uint32_t series;
    size_t row, caller_row;
    bool paused, ended, quit, in_help;
    bool typing; /* into `search` */
    char search[SEARCH_BYTES_MAX + 1];
    const char *subject;     /* NULL for the session's target */
    bool in_callers;         /* of `function` in `module` */
    char *function, *module; /* of the selected row; by name, as window_advance changes ids */
    uint64_t last_ns;        /* of sampling into the window */
};

static void top_deinit(struct top *top) {
    screen_deinit(&top->screen);
    window_deinit(&top->window);
    free(top->function);
    free(top->module);
}

static void top_select(struct top *top, uint32_t function) {
    const struct profile *profile = window_profile(&top->window);

    free(top->function);
    free(top->module);
    top->function = function ? strdup(profile_function_name(profile, function)) : NULL;
    top->module = function
                      ? strdup(profile_string(profile, profile_function(profile, function)->module))
                      : NULL;
}

static uint32_t top_selected_function(const struct top *top) {
    const struct profile *profile = window_profile(&top->window);

    for (uint32_t id = 1; top->function && top->module && id <= profile->functions.entries.count;
         id++)
        if (strcmp(profile_function_name(profile, id), top->function) == 0 &&
            strcmp(profile_string(profile, profile_function(profile, id)->module), top->module) ==
                0)
            return id;
    return 0;
}

static void keep_matches(rank_list *ranking, const struct profile *profile, const char *text) {
    size_t kept = 0;

    ARRAY_FOREACH (row, ranking) {
        const char *function =
            row->code.function ? profile_function_name(profile, row->code.function) : NULL;

        if (strcasestr(function ?: "", text) ||
            strcasestr(path_leaf(profile_string(profile, row->code.module) ?: ""), text) ||
            strcasestr(profile_string(profile, row->context.comm) ?: "", text))
            ranking->items[kept++] = *row;
    }
    ranking->count = kept;
}

static int write_ranking(struct top *top, struct output *body) {
    CLEANUP(array_cleanup) rank_list ranking = {0};
    const struct profile *profile = window_profile(&top->window);
    struct sort_order sort = orders[top->order].sort;

    if (ranking_build(&ranking, profile, top->series, sort) < 0)
        return -ENOMEM;

    bool has_samples = ranking.count;

    keep_matches(&ranking, profile, top->search);
    top->row = MIN(top->row, MAX(ranking.count, 1) - 1);
    top_select(top, ranking.count ? ranking.items[top->row].code.function : 0);
    text_ranking(body, profile, top->series, &ranking, sort.keys, top->row + screen_height());
    if (!ranking.count)
        buffer_text(&body->buffer, has_samples ? "No row matches.\n" : "No samples yet.\n");
    return 0;
}

static int write_callers(struct top *top, struct output *body) {
    size_t lines = 0;

    buffer_text(&body->buffer, " Total  Callers\n");
    if (text_callers(body, window_profile(&top->window), top->series, top_selected_function(top),
                     CALLER_LEAST_PERCENT, CALLER_DEPTH) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < body->buffer.size; i++)
        lines += body->buffer.data[i] == '\n';
    top->caller_row = MIN(top->caller_row, MAX(lines, 2) - 2);
    return 0;
}

static void write_heading(struct top *top, struct output *heading) {
    CLEANUP(buffer_deinit) struct buffer line = {0};
    const struct kperf_session_info *info = kperf_session_info(top->run->session);
    const struct profile_series *series = &window_profile(&top->window)->series.items[top->series];
    const char *end = info->state == KPERF_STATE_FINISHED ? "[target exited] " : "[stopped] ";

    buffer_printf(&line, "%s%s: %s sample%s of %s in %s, by %s",
                  top->ended    ? end
                  : top->paused ? "[paused] "
                                : "",
                  top->subject ?: info->target, figure_count(series->total.samples).text,
                  plural(series->total.samples), series->name,
                  figure_duration(top->last_ns - top->window.since_ns[top->window.older]).text,
                  orders[top->order].name);
    if (*top->search)
        buffer_printf(&line, ", matching '%s'", top->search);
    text_safe(&heading->buffer, buffer_cstring(&line) ?: "");
    buffer_byte(&heading->buffer, '\n');
    report_gather_warnings(&top->run->report, info, NULL);
    ARRAY_FOREACH (warning, &top->run->report.warnings.list)
        text_notice(heading, STYLE_YELLOW, "Warning", warning->message);
}

/* The next series with samples, from `first` on; or 0. */
static uint32_t top_next_series(const struct top *top, uint32_t first) {
    const struct profile *profile = window_profile(&top->window);
    uint32_t count = (uint32_t)profile->series.count;

    for (uint32_t i = 0; i < count; i++)
        if (profile->series.items[(first + i) % count].total.samples)
            return (first + i) % count;
    return 0;
}

static void write_keys(const struct top *top, struct buffer *keys) {
    if (top->typing) {
        buffer_text(keys, " Search: ");
        text_safe(keys, top->search);
        buffer_text(keys, "_  (Enter keeps it, Esc drops it)");
    } else if (top->in_help || top->in_callers) {
        buffer_text(keys, top->in_help ? " Any key goes back"
                                       : " q quit  ? help  Esc back  p pause  r reset");
    } else {
        buffer_text(keys, " q quit  ? help  / search  Enter callers  s sort  p pause  r reset");
        if (profile_series_in_use(window_profile(&top->window)) > 1)
            buffer_text(keys, "  e event");
    }
}

static int top_draw(struct top *top) {
    CLEANUP(output_deinit) struct output heading = OUTPUT_IN_MEMORY, body = OUTPUT_IN_MEMORY;
    CLEANUP(buffer_deinit) struct buffer keys = {0};

    heading.width = body.width = screen_width();
    top->series = top_next_series(top, top->series);
    write_heading(top, &heading);
    write_keys(top, &keys);

    int r = (top->in_callers ? write_callers : write_ranking)(top, &body);
    struct screen_page page = {
        .heading = buffer_cstring(&heading.buffer),
        .body = top->in_help ? help : buffer_cstring(&body.buffer),
        .keys = buffer_cstring(&keys),
        .selected = top->in_help      ? 0
                    : top->in_callers ? top->caller_row
                                      : top->row,
    };

    if (r < 0 || !page.heading || !page.body || !page.keys)
        return -ENOMEM;
    screen_draw(&top->screen, &page);
    return 0;
}

static int top_reset(struct top *top) {
    top->last_ns = clock_now_ns();
    return window_reset(&top->window, kperf_session_info(top->run->session), KEY_THREAD | KEY_CPU,
                        top->last_ns);
}

static void top_type(struct top *top, int key) {
    size_t length = strlen(top->search);

    top->row = 0;
    top->typing = key != SCREEN_ENTER && key != SCREEN_BACK;
    if (key == SCREEN_BACK) {
        length = 0;
    } else if (key == SCREEN_ERASE) {
        /* A whole UTF-8 character. */
        while (length && (top->search[--length] & 0xc0) == 0x80) {
        }
    } else if (key >= ' ' && key <= UINT8_MAX && length < SEARCH_BYTES_MAX) {
        top->search[length++] = (char)key;
    }
    top->search[length] = '\0';
}

static int top_press(struct top *top, int key) {
    if (key == SCREEN_REDRAW)
        return 0;
    if (top->typing) {
        top_type(top, key);
        return 0;
    }
    if (top->in_help) {
        top->in_help = false;
        return 0;
    }
    key = key == 'k' ? SCREEN_UP : key == 'j' ? SCREEN_DOWN : key;

    size_t *row = top->in_callers ? &top->caller_row : &top->row;
    size_t step = key == SCREEN_UP || key == SCREEN_DOWN ? 1 : screen_height() / 2;

    switch (key) {
    case SCREEN_UP:
    case SCREEN_PAGE_UP:
        *row -= MIN(*row, step);
        return 0;
    case SCREEN_DOWN:
    case SCREEN_PAGE_DOWN:
        *row += step;
        return 0;
    case SCREEN_ENTER:
    case SCREEN_BACK:
        if (key == SCREEN_BACK && !top->in_callers)
            *top->search = '\0';
        top->in_callers = key == SCREEN_ENTER && !top->in_callers && top->function;
        top->caller_row = 0;
        return 0;
    case '/':
        top->typing = true;
        top->in_callers = false;
        return 0;
    case '?':
    case 'h':
        top->in_help = true;
        return 0;
    case 's':
        top->order = (top->order + 1) % COUNT_OF(orders);
        top->in_callers = false;
        top->row = 0;
        return 0;
    case 'e':
        top->series = top_next_series(top, top->series + 1);
        return 0;
    case 'p':
    case ' ':
        /* What ran during a pause was not kept, so the window starts afresh after it. */
        top->paused = !top->paused;
        return top->paused || top->ended ? 0 : top_reset(top);
    case 'r':
        return top->ended ? 0 : top_reset(top);
    default:
        top->quit |= key == 'q';
        return 0;
    }
}

/* 1 if there are more samples at hand. */
static int top_read(struct top *top) {
    for (size_t i = 0; i < BURST && !top->ended; i++) {
        const struct kperf_sample *sample;
        int r = kperf_reader_next(top->run->reader, 0, &sample);

        if (r < 0)
            return r == -EAGAIN ? 0 : run_check(top->run, r);
        top->ended = r == 0;
        if (r > 0 && !top->paused && (r = window_add(&top->window, sample)) < 0)
            return r;
    }
    return !top->ended;
}

static int top_refresh(struct top *top) {
    struct run *run = top->run;
    int r = run_check(run, kperf_session_refresh(run->session));

    if (r < 0)
        return r;
    if (!top->paused) {
        top->last_ns = clock_now_ns();
        r = top->ended
                ? 0
                : window_advance(&top->window, kperf_session_info(run->session), top->last_ns);
    }
    return r < 0 ? r : top_draw(top);
}

/* stdin is a terminal, so it ends only with POLLHUP, on which the loop must not spin. */
static int top_take_keys(struct top *top) {
    for (int key; (key = screen_key()) != SCREEN_NO_KEY;)
        if (top_press(top, key) < 0 || top_draw(top) < 0)
            return -ENOMEM;
    top->quit |= !isatty(STDIN_FILENO);
    return 0;
}

static int top_loop(struct top *top) {
    uint64_t next_ns = clock_now_ns() + REFRESH_NS / 4;
    int r = top_draw(top);

    if (r < 0)
        return r;
    while (!top->quit && !signals_stop_request()) {
        int more = top_read(top);

        if (more < 0)
            return more;
        if (next_ns != NO_DEADLINE && (top->ended || clock_now_ns() >= next_ns)) {
            r = top_refresh(top);
            if (r < 0)
                return r;
            next_ns = top->ended ? NO_DEADLINE : clock_now_ns() + REFRESH_NS;
        }
        r = top_take_keys(top);
        if (r < 0)
            return r;
        if (!more && !top->quit)
            signals_wait(STDIN_FILENO, top->ended ? -1 : kperf_reader_fd(top->run->reader),
                         next_ns);
    }
    return 0;
}

static bool host_grants(const struct kperf_host *host, const char *right) {
    for (size_t i = 0; i < host->right_count; i++)
        if (strcmp(host->rights[i], right) == 0)
            return true;
    return false;
}

/* With no target: the host, or as much of it as the caller may see. */
static int top_choose_target(struct top *top) {
    CLEANUP(resultp) const struct kperf_host *host = NULL;
    struct run *run = top->run;
    int r = run_connect(run);

    if (r < 0 || (r = run_check(run, kperf_describe_host(run->client, false, &host))) < 0)
        return r;
    if (host_grants(host, "system-sample")) {
        run->options.all_cpus = true;
        return 0;
    }
    run->options.user = "that you are";
    run->options.uid = geteuid();
    top->subject = "your processes";
    warnings_add(&run->report.own_warnings, "ownProcesses",
                 "These are only your processes and their children. The whole system takes the "
                 "right 'system-sample'.");
    return 0;
}

int verb_top(struct run *run) {
    CLEANUP(top_deinit) struct top top = {.run = run};

    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "In a script or a pipe, use 'kperfctl record --duration 5s'.",
                         "top needs a terminal.");
    run->options.auto_call_graph = !run->options.has_call_graph;

    int r = signals_catch();

    if (r < 0 || (!run->options.has_target && (r = top_choose_target(&top)) < 0))
        return r;
    r = run_open_session(run, KPERF_KIND_SAMPLING);
    if (r < 0)
        return r;
    r = kperf_reader_new(run->session, KPERF_READ_FOLLOW | KPERF_READ_CONSUME, &run->reader);
    if (r < 0)
        return run_check(run, r);
    r = top_reset(&top);
    if (r < 0)
        return r;
    r = screen_init(&top.screen, &run->error);
    return r < 0 ? r : top_loop(&top);
}
