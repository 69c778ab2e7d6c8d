#include "client/kperfctl/output/text.h"

#include "lib/base/clock.h"

#include <inttypes.h>
#include <langinfo.h>
#include <stdarg.h>
#include <stdio.h>
#include <wchar.h>

void text_escaped(struct buffer *out, const char *text, char escape) {
    CLEANUP(buffer_deinit) struct buffer safe = {0};

    text_safe(&safe, text);
    out->failed |= safe.failed;
    for (size_t i = 0; i < safe.size; i++) {
        if (safe.data[i] == '"' || safe.data[i] == (uint8_t)escape)
            buffer_byte(out, (uint8_t)escape);
        buffer_byte(out, safe.data[i]);
    }
}

static size_t next_width(const char **text) {
    int width = wcwidth((wchar_t)utf8_next(text));

    return width < 0 ? 1 : (size_t)width;
}

size_t text_width(const char *text) {
    size_t width = 0;

    while (*text)
        width += next_width(&text);
    return width;
}

size_t text_fit(struct buffer *out, const char *text, size_t width) {
    const char *ellipsis = text_unicode() ? "…" : "~";
    size_t used = text_width(text);
    const char *end = text;

    if (used <= width) {
        buffer_text(out, text);
        return used;
    }
    for (used = 1;;) {
        const char *next = end;
        size_t more = next_width(&next);

        if (!*end || used + more > width)
            break;
        used += more;
        end = next;
    }
    buffer_append(out, text, (size_t)(end - text));
    buffer_text(out, ellipsis);
    return used;
}

void text_pad(struct buffer *out, size_t columns) {
    buffer_printf(out, "%*s", (int)columns, "");
}

void text_wrap(struct output *out, size_t indent, const char *text) {
    CLEANUP(buffer_deinit) struct buffer safe = {0};
    size_t column = indent;

    text_safe(&safe, text);
    for (char *rest = buffer_cstring(&safe), *word; (word = strsep(&rest, " "));) {
        size_t width = text_width(word);

        if (column > indent && out->width && column + 1 + width > out->width) {
            buffer_byte(&out->buffer, '\n');
            text_pad(&out->buffer, column = indent);
        } else if (column > indent) {
            buffer_byte(&out->buffer, ' ');
            column++;
        }
        buffer_text(&out->buffer, word);
        column += width;
    }
    buffer_byte(&out->buffer, '\n');
}

void text_notice(struct output *out, const char *style, const char *label, const char *text) {
    output_style(out, style);
    buffer_printf(&out->buffer, "%s:", label);
    output_style(out, STYLE_PLAIN);
    buffer_byte(&out->buffer, ' ');
    text_wrap(out, strlen(label) + 2, text);
}

void text_warn(const char *format, ...) {
    CLEANUP(output_deinit) struct output out = OUTPUT_IN_MEMORY;
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (output_open(&out, NULL, OUTPUT_STDERR, NULL) < 0)
        return;
    text_notice(&out, STYLE_YELLOW, "Warning", text);
    (void)!output_flush(&out, NULL);
}

bool text_unicode(void) {
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

/* `number` has at most 24 characters. */
static struct figure figure_grouped(const char *number) {
    struct figure figure = {0};
    size_t digits = strspn(number, "0123456789"), length = 0;

    for (size_t i = 0; number[i]; i++) {
        if (i && i < digits && (digits - i) % 3 == 0)
            figure.text[length++] = ',';
        figure.text[length++] = number[i];
    }
    return figure;
}

struct figure figure_count(uint64_t value) {
    char number[24];

    snprintf(number, sizeof(number), "%" PRIu64, value);
    return figure_grouped(number);
}

struct figure figure_decimal(double value) {
    char number[24];

    snprintf(number, sizeof(number), value < 1e18 ? "%.2f" : "%.3g", value);
    return figure_grouped(number);
}

struct figure_scale {
    uint64_t factor;
    const char *unit;
};

/* `scales` ends with a factor of 1. */
static struct figure figure_scaled(uint64_t value, const struct figure_scale *scales) {
    struct figure figure;

    while (scales->factor > MAX(value, 1))
        scales++;

    double scaled = (double)value / (double)scales->factor;
    int decimals = scales->factor == 1 ? 0 : (scaled < 100) + (scaled < 10);

    snprintf(figure.text, sizeof(figure.text), "%.*f %s", decimals, scaled, scales->unit);
    return figure;
}

struct figure figure_duration(uint64_t ns) {
    static const struct figure_scale scales[] = {
        {86400 * NS_PER_S, "d"}, {3600 * NS_PER_S, "h"}, {NS_PER_S, "s"},
        {NS_PER_MS, "ms"},       {NS_PER_US, "us"},      {1, "ns"},
    };

    return figure_scaled(ns, scales);
}

struct figure figure_size(uint64_t bytes) {
    static const struct figure_scale scales[] = {
        {GIB, "GiB"}, {MIB, "MiB"}, {KIB, "KiB"}, {1, "B"}};

    return figure_scaled(bytes, scales);
}

struct figure figure_percent(uint64_t part, uint64_t whole) {
    double percent = percent_of(part, whole);
    struct figure figure;

    snprintf(figure.text, sizeof(figure.text), "%.1f%%",
             part < whole ? MIN(percent, 99.9) : percent);
    return figure;
}

const char *path_leaf(const char *path) {
    const char *slash = strrchr(path, '/');

    /* Every Python package has a file of this name. */
    if (slash && strcmp(slash, "/__init__.py") == 0)
        slash = memrchr(path, '/', (size_t)(slash - path));
    return slash && slash[1] ? slash + 1 : path;
}
