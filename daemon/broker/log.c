#include "daemon/broker/log.h"

#include "lib/base/clock.h"
#include "lib/base/thread.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#define LIMIT_LINES 50
#define LIMIT_NS (10 * NS_PER_S)
#define LINE_BYTES 1536

static bool to_journal;
static struct log_limit own_limit;
static pthread_mutex_t own_lock = PTHREAD_MUTEX_INITIALIZER;

void log_choose_sink(void) {
    char own[48];
    struct stat info;

    if (fstat(STDERR_FILENO, &info) < 0)
        return;
    snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    to_journal = strcmp(getenv("JOURNAL_STREAM") ?: "", own) == 0;
}

bool log_limit_is_in_use(const struct log_limit *limit) {
    return limit->used && clock_now_ns() - limit->since_ns <= LIMIT_NS;
}

/* Whether to log `line`. If others were suppressed before it, it is made to say so. */
static bool limit_admit(struct log_limit *limit, char line[LINE_BYTES]) {
    if (!log_limit_is_in_use(limit)) {
        limit->since_ns = clock_now_ns();
        limit->used = 0;
    }
    if (limit->used == LIMIT_LINES) {
        limit->suppressed++;
        return false;
    }
    limit->used++;
    if (limit->suppressed)
        snprintf(line + strlen(line), LINE_BYTES - strlen(line), " (%u earlier lines suppressed)",
                 limit->suppressed);
    limit->suppressed = 0;

    /* Clients choose some of this text, and must not forge lines or drive a terminal with it. */
    for (char *at = line; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return true;
}

static void print_line(const char *line) {
    /* A reader that has stalled must not stall the daemon. */
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0)
        dprintf(STDERR_FILENO, "kperfd: %s\n", line);
}

static void log_line(struct log_limit *limit, int priority, char line[LINE_BYTES]) {
    if (limit_admit(limit, line) && (!to_journal || sd_journal_print(priority, "%s", line) < 0))
        print_line(line);
}

void log_message(int priority, const char *format, ...) {
    LOCK_SCOPE(&own_lock);
    char line[LINE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    log_line(&own_limit, priority, line);
}

void log_user_message(struct log_limit *limit, uid_t uid, int priority, const char *text) {
    char line[LINE_BYTES];

    snprintf(line, sizeof(line), "For uid %u: %.1400s", uid, text);
    log_line(limit, priority, line);
}

void log_user_audit(struct log_limit *limit, uid_t uid, const struct audit *audit) {
    static const char *const actions[AUDIT_ACTION_COUNT] = {"open", "refuse", "revoke"};
    const char *target = audit->target ?: "-";
    const char *events = audit->events ?: "-";
    char line[LINE_BYTES];

    snprintf(line, sizeof(line),
             "%s: uid %u, pid %d, session %.64s, target %.200s, events %.400s%s%s",
             actions[audit->action], uid, audit->pid, audit->session ?: "-", target, events,
             audit->refusal ? ": " : "", audit->refusal ? audit->refusal->cause : "");
    if (!limit_admit(limit, line))
        return;
    if (!to_journal ||
        sd_journal_send("MESSAGE=%s", line, "PRIORITY=%d", audit->refusal ? LOG_NOTICE : LOG_INFO,
                        "KPERF_ACTION=%s", actions[audit->action], "KPERF_UID=%u", uid,
                        "KPERF_PID=%d", audit->pid, "KPERF_SESSION=%.64s", audit->session ?: "-",
                        "KPERF_TARGET=%s", target, "KPERF_EVENTS=%s", events, "KPERF_ERROR=%s",
                        audit->refusal ? error_kind_name(audit->refusal->kind) : "-", NULL) < 0)
        print_line(line);
}
