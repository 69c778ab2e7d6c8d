#include "client/kperfctl/profile/time_window.h"

#include "client/kperfctl/output/date.h"
#include "lib/base/parse.h"
#include "lib/profile/wall_clock.h"

#include <ctype.h>
#include <strings.h>

#define YEAR_BASE 1900
#define YEAR_LEAST 1970
#define YEAR_MOST 2500 /* 64 bits of nanoseconds end in 2554 */

/* Steps over from `least` to `most` digits. */
static bool take_number(const char **text, int least, int most, int *number) {
    int digits = 0;

    for (*number = 0; digits < most && isdigit((unsigned char)**text); digits++)
        *number = *number * 10 + *(*text)++ - '0';
    return digits >= least;
}

static bool take_one_of(const char **text, const char *characters) {
    bool found = **text && strchr(characters, **text);

    *text += found;
    return found;
}

static bool take_date(const char **text, struct tm *date) {
    int year, month;

    if (!take_number(text, 4, 4, &year) || !take_one_of(text, "-") ||
        !take_number(text, 1, 2, &month) || !take_one_of(text, "-") ||
        !take_number(text, 1, 2, &date->tm_mday))
        return false;
    date->tm_year = year - YEAR_BASE;
    date->tm_mon = month - 1;

    struct tm normal = *date;

    timegm(&normal);
    return year >= YEAR_LEAST && year <= YEAR_MOST && normal.tm_mon == date->tm_mon &&
           normal.tm_mday == date->tm_mday;
}

static bool take_time_of_day(const char **text, struct time_bound *bound) {
    struct tm *date = &bound->date;

    if (!take_number(text, 1, 2, &date->tm_hour) || !take_one_of(text, ":") ||
        !take_number(text, 2, 2, &date->tm_min))
        return false;
    if (take_one_of(text, ":")) {
        if (!take_number(text, 2, 2, &date->tm_sec))
            return false;
        if (take_one_of(text, ".,"))
            for (uint64_t unit = NS_PER_S / 10; isdigit((unsigned char)**text); unit /= 10)
                bound->ns += unit * (uint64_t)(*(*text)++ - '0');
    }
    return date->tm_hour < 24 && date->tm_min < 60 && date->tm_sec <= 60;
}

/* The rest of the text. */
static bool parse_zone(const char *text, struct time_bound *bound) {
    int hours, minutes = 0;

    take_one_of(&text, " ");
    bound->has_zone = *text;
    if (!*text || strcasecmp(text, "Z") == 0 || strcasecmp(text, "UTC") == 0)
        return true;

    int sign = *text == '-' ? -1 : 1;

    if (!take_one_of(&text, "+-") || !take_number(&text, 2, 2, &hours))
        return false;
    if ((take_one_of(&text, ":") || *text) && !take_number(&text, 2, 2, &minutes))
        return false;
    bound->zone_seconds = sign * (hours * 60 + minutes) * 60;
    return !*text && hours < 24 && minutes < 60;
}

int time_bound_parse(const char *text, struct time_bound *bound) {
    struct time_bound parsed = {.form = TIME_OF_DAY};

    if (*text == '+' || *text == '-') {
        parsed.form = *text == '+' ? TIME_AFTER_START : TIME_BEFORE_END;
        if (parse_duration(text + 1, &parsed.ns) < 0)
            return -EINVAL;
    } else if (strspn(text, "0123456789") > 2) {
        parsed.form = TIME_DATED;
        if (!take_date(&text, &parsed.date) ||
            (take_one_of(&text, "Tt ") && !take_time_of_day(&text, &parsed)) ||
            !parse_zone(text, &parsed))
            return -EINVAL;
    } else if (!take_time_of_day(&text, &parsed) || !parse_zone(text, &parsed)) {
        return -EINVAL;
    }
    *bound = parsed;
    return 0;
}

static uint64_t wall_of_date(const struct time_bound *bound, struct tm date) {
    date.tm_isdst = -1;

    time_t seconds = bound->has_zone ? timegm(&date) - bound->zone_seconds : mktime(&date);

    return seconds < 0 ? 0 : (uint64_t)seconds * NS_PER_S + bound->ns;
}

/* The bound's time of day, `days` after the day that has `wall_ns`. */
static uint64_t wall_on_day(const struct time_bound *bound, uint64_t wall_ns, int days) {
    time_t seconds = (time_t)(wall_ns / NS_PER_S) + bound->zone_seconds;
    struct tm date = {0};

    tzset();
    (bound->has_zone ? gmtime_r : localtime_r)(&seconds, &date);
    date.tm_mday += days;
    date.tm_hour = bound->date.tm_hour;
    date.tm_min = bound->date.tm_min;
    date.tm_sec = bound->date.tm_sec;
    return wall_of_date(bound, date);
}

static uint64_t first_after(const struct time_bound *bound, uint64_t wall_ns) {
    uint64_t same_day = wall_on_day(bound, wall_ns, 0);

    return same_day > wall_ns ? same_day : wall_on_day(bound, wall_ns, 1);
}

static uint64_t nearest_to(const struct time_bound *bound, struct time_range recording) {
    uint64_t after = first_after(bound, recording.until);
    uint64_t latest = wall_on_day(bound, after, -1);

    return latest >= recording.since || recording.since - latest <= after - recording.until ? latest
                                                                                            : after;
}

/* Sets the one of `monotonic` and `wall` that the bound is on, unless it is a time of day. */
static void resolve_plain(const struct time_bound *bound, const struct kperf_session_info *info,
                          uint64_t *monotonic, uint64_t *wall) {
    if (bound->form == TIME_AFTER_START)
        *monotonic = info->start_time + MIN(bound->ns, UINT64_MAX - info->start_time);
    else if (bound->form == TIME_BEFORE_END)
        *monotonic = info->end_time - MIN(bound->ns, info->end_time);
    else if (bound->form == TIME_DATED)
        *wall = wall_of_date(bound, bound->date);
}

int time_window_resolve(struct time_window *window, const struct time_bound *since,
                        const struct time_bound *until, const struct kperf_session_info *info,
                        bool ahead, struct error *error) {
    struct time_range recording = {wall_time(info, info->start_time),
                                   wall_time(info, info->end_time)};
    struct time_range *wall = &window->wall, *monotonic = &window->monotonic;

    *wall = *monotonic = (struct time_range){0, UINT64_MAX};
    resolve_plain(since, info, &monotonic->since, &wall->since);
    resolve_plain(until, info, &monotonic->until, &wall->until);
    if (since->form == TIME_OF_DAY)
        wall->since = ahead ? first_after(since, recording.since) : nearest_to(since, recording);
    if (until->form == TIME_OF_DAY)
        wall->until = wall->since ? first_after(until, wall->since)
                      : ahead     ? first_after(until, recording.since)
                                  : nearest_to(until, recording);
    if (!since->form || (wall->since < wall->until &&
                         (since->form != until->form || monotonic->since <= monotonic->until)))
        return 0;
    return error_set(error, ERROR_INVALID_ARGUMENT, "Give an --until that is later than --since.",
                     "The time window ends before it begins. The recording runs from %s to %s %s.",
                     figure_local(recording.since).text, figure_local(recording.until).text,
                     figure_zone(recording.until).text);
}

/* `span` lies under one reading of the clocks. It ends up empty if none of it is in the window. */
static struct time_range clip_stretch(const struct time_window *window, struct time_range span,
                                      uint64_t offset) {
    span.since = MAX(span.since, window->monotonic.since);
    span.until = MIN(span.until, window->monotonic.until);
    if (span.since >= span.until)
        return (struct time_range){0};

    uint64_t wall = span.since + offset, length = span.until - span.since;
    uint64_t skipped = window->wall.since - MIN(wall, window->wall.since);
    uint64_t reach = window->wall.until - MIN(wall, window->wall.until);

    return (struct time_range){span.since + MIN(skipped, length), span.since + MIN(reach, length)};
}

uint64_t time_window_clip(const struct time_window *window, const struct kperf_session_info *info,
                          struct time_range *span) {
    struct time_range whole = *span;
    uint64_t inside = 0;

    span->until = span->since;
    for (size_t i = wall_clock_index(info, whole.since); i < info->clock_count; i++) {
        uint64_t next = i + 1 < info->clock_count ? info->clocks[i + 1]->time : UINT64_MAX;
        struct time_range part =
            clip_stretch(window, (struct time_range){whole.since, MIN(next, whole.until)},
                         wall_clock_offset(info->clocks[i]));

        if (part.since < part.until) {
            *span = (struct time_range){inside ? span->since : part.since, part.until};
            inside += part.until - part.since;
        }
        if (next >= whole.until)
            break;
        whole.since = next;
    }
    return inside;
}
