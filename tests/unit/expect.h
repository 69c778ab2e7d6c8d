/* Compares what the event parser makes of a text with a line that is easy to read and to write. */
#pragma once

#include "lib/event/event.h"

/*
 * Each event is "CLASS TYPE:CONFIG[:CONFIG1[:CONFIG2]][-EXCLUDED][@CPUS]", with further parts after
 * " + " and then its other properties; "; " comes between events. Configs are hexadecimal.
 * A core PMU's event excludes guests unless it has "+G".
 */
void describe_events(const struct event_list *list, struct buffer *out);

/* An `expected` that begins with "!" is part of the error instead. */
void expect_events(const char *sysfs, unsigned flags, const char *text, const char *expected);

struct expectation {
    const char *text;
    const char *expected;
};

#define EXPECT_ALL(sysfs, flags, table)             \
    for (size_t i_ = 0; i_ < COUNT_OF(table); i_++) \
    expect_events(sysfs, flags, (table)[i_].text, (table)[i_].expected)
