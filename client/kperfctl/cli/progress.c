#include "client/kperfctl/cli/progress.h"

#include "client/kperfctl/cli/signals.h"
#include "lib/base/clock.h"

#include <stdio.h>
#include <sys/stat.h>

#define FIRST_NS NS_PER_S
#define EVERY_NS (500 * NS_PER_MS)
#define ERASE_LINE "\r\033[K"

static bool disabled;

void progress_disable(void) {
    disabled = true;
}

void progress_init(struct progress *progress, const struct output *report) {
    const char *term = getenv("TERM");
    struct stat stdout_is;
    bool wanted = !disabled && isatty(STDERR_FILENO) && term && strcmp(term, "dumb") != 0 &&
                  !(report && report->terminal);

    /* A pager at the other end of a pipe has the terminal. */
    if (fstat(STDOUT_FILENO, &stdout_is) == 0 && S_ISFIFO(stdout_is.st_mode))
        wanted = false;
    *progress = (struct progress){.started_ns = clock_now_ns()};
    progress->next_ns = wanted ? progress->started_ns + FIRST_NS : NO_DEADLINE;
}

void progress_show(struct progress *progress, const char *what) {
    uint64_t now = clock_now_ns();

    progress->next_ns = now + EVERY_NS;
    if (tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    /* The cursor goes back to the margin, so that what a COMMAND prints starts there. */
    fprintf(stderr, ERASE_LINE "[%llu s%s%s; Ctrl-C ends]\r",
            (unsigned long long)((now - progress->started_ns) / NS_PER_S), what ? ", " : "",
            what ?: "");
    progress->visible = true;
}

void progress_clear(struct progress *progress) {
    if (progress->visible)
        fputs(ERASE_LINE, stderr);
    progress->visible = false;
}
