#include "client/kperfctl/output/date.h"

#include "lib/base/clock.h"

#include <stdio.h>

static struct tm local_date(uint64_t wall_ns) {
    struct tm date = {0};

    tzset();
    localtime_r(&(time_t){(time_t)(wall_ns / NS_PER_S)}, &date);
    return date;
}

struct figure figure_utc(uint64_t wall_ns) {
    struct figure figure;
    struct tm date = {0};

    gmtime_r(&(time_t){(time_t)(wall_ns / NS_PER_S)}, &date);

    size_t used = strftime(figure.text, sizeof(figure.text), "%FT%T", &date);

    snprintf(figure.text + used, sizeof(figure.text) - used, ".%09uZ",
             (unsigned)(wall_ns % NS_PER_S));
    return figure;
}

struct figure figure_local(uint64_t wall_ns) {
    struct figure figure;
    struct tm date = local_date(wall_ns);
    size_t used = strftime(figure.text, sizeof(figure.text), "%F %T", &date);

    snprintf(figure.text + used, sizeof(figure.text) - used, ".%03u",
             (unsigned)(wall_ns % NS_PER_S / NS_PER_MS));
    return figure;
}

struct figure figure_zone(uint64_t wall_ns) {
    struct figure figure = {""};
    struct tm date = local_date(wall_ns);

    (void)!strftime(figure.text, sizeof(figure.text), "%Z", &date);
    return figure;
}
