/* The syntax of one name. What it means is for the resolvers. */
#include "lib/base/parse.h"
#include "lib/event/parser.h"

#include <ctype.h>
#include <stdio.h>

#define TERMS_REMEDY "Write terms as in cpu/event=0x3c,umask=0,period=1000/u."

#define OTHER_MODIFIERS "IPSWDe"

static bool has_only(const char *text, const char *letters) {
    return *text && !text[strspn(text, letters)];
}

bool is_modifiers(const char *text) {
    /* So that a word such as "keep" can name a tracepoint. */
    for (const char *at = text; (at = strpbrk(at, OTHER_MODIFIERS)); at++)
        if (strchr(at + 1, *at))
            return false;
    return has_only(text, MODE_MODIFIERS OTHER_MODIFIERS);
}

const char *modifier_separator(const char *name) {
    const char *last = name + strlen(name);

    while (last > name && last[-1] != ':' && last[-1] != '/')
        last--;
    return last > name && (!*last || has_only(last, MODE_MODIFIERS)) ? "" : ":";
}

void modifiers_add_others(struct event_modifiers *modifiers, const char *text) {
    modifiers->not_idle |= strchr(text, 'I') != NULL;
    modifiers->most_precise |= strchr(text, 'P') != NULL;
    modifiers->sample_read |= strchr(text, 'S') != NULL;
    modifiers->weak |= strchr(text, 'W') != NULL;
    modifiers->pinned |= strchr(text, 'D') != NULL;
    modifiers->exclusive |= strchr(text, 'e') != NULL;
}

static void add_modifiers(struct event_modifiers *modifiers, const char *text) {
    modifiers_add_others(modifiers, text);
    modifiers->user |= strpbrk(text, "uU") != NULL;
    modifiers->kernel |= strpbrk(text, "kK") != NULL;
    modifiers->hypervisor |= strchr(text, 'h') != NULL;
    modifiers->guest |= strchr(text, 'G') != NULL;
    modifiers->host |= strchr(text, 'H') != NULL;
    for (; *text; text++)
        modifiers->precise += *text == 'p';
}

/* Whether what follows `colon`, the last, is a breakpoint's access or a vendor's unit mask. */
static bool belongs_to_name(const char *text, const char *colon) {
    if (has_only(colon + 1, MODE_MODIFIERS))
        return false;
    if (strncasecmp(text, "mem:", 4) == 0)
        return strchr(text + 4, ':') == colon && has_only(colon + 1, "W");
    return vendor_knows(text);
}

/* Cuts every ":MODIFIERS" off the end. */
static void take_modifiers(struct event_modifiers *modifiers, char *text) {
    for (char *colon; (colon = strrchr(text, ':')); *colon = 0) {
        if (!is_modifiers(colon + 1) || belongs_to_name(text, colon))
            return;
        add_modifiers(modifiers, colon + 1);
    }
}

/* Quotes go too, as perf wants them around some values. */
static char *trim(char *text) {
    text += strspn(text, " '");
    for (size_t length = strlen(text); length && strchr(" '", text[length - 1]);)
        text[--length] = 0;
    return text;
}

int terms_split(char *text, struct event_term terms[TERMS_MAX]) {
    int count = 0;

    if (!*trim(text))
        return 0;
    for (char *value; (value = strsep(&text, ",")); count++) {
        const char *name = trim(strsep(&value, "="));

        if (count == TERMS_MAX)
            return -E2BIG;
        terms[count] = (struct event_term){name, value ? trim(value) : NULL};
        if (!*name || (value && !*terms[count].value))
            return -EINVAL;
    }
    return count;
}

static int take_rate(const struct parsed_event *parsed, const struct event_term *term,
                     uint64_t *out, struct error *error) {
    if (!term->value || parse_u64(term->value, out) < 0 || *out == 0 || *out > INT64_MAX)
        return event_refuse(parsed, error,
                            "Write it as in cycles/period=100000/ or cycles/freq=99/.",
                            "needs a positive number for '%s'.", term->name);
    return 0;
}

static int parse_terms(struct parsed_event *parsed, char *text, struct error *error) {
    struct event_term terms[TERMS_MAX];
    int count = terms_split(text, terms);
    int r = 0;

    if (count == -E2BIG)
        return event_refuse(parsed, error, TERMS_REMEDY, "has more than %d terms.", TERMS_MAX);
    if (count < 0)
        return event_refuse(parsed, error, TERMS_REMEDY, "has a term without a name or a value.");
    for (const struct event_term *term = terms; term < terms + count; term++) {
        if (strcasecmp(term->name, "period") == 0)
            r = take_rate(parsed, term, &parsed->period, error);
        else if (strcasecmp(term->name, "freq") == 0)
            r = take_rate(parsed, term, &parsed->frequency, error);
        else if (strcasecmp(term->name, "name") == 0 && term->value)
            parsed->label = term->value;
        else
            parsed->terms[parsed->term_count++] = *term;
        if (r < 0)
            return r;
    }
    if (parsed->period && parsed->frequency)
        return event_refuse(parsed, error, "Keep one of them.",
                            "has both a period and a frequency.");
    return 0;
}

/* The slash that opens the terms. In mem:ADDRESS/8 the first one gives a length instead. */
static char *find_terms(char *text) {
    char *slash = strchr(text, '/');

    if (slash && strncasecmp(text, "mem:", 4) == 0 && isdigit((unsigned char)slash[1]))
        return strchr(slash + 1, '/');
    return slash;
}

static int parse_after_head(struct parsed_event *parsed, char *rest, struct error *error) {
    char *terms = strsep(&rest, "/");

    if (!rest)
        return event_refuse(parsed, error, TERMS_REMEDY, "lacks its closing '/'.");
    take_modifiers(&parsed->modifiers, rest);
    if (*rest && !is_modifiers(rest))
        return event_refuse(parsed, error, MODIFIERS_REMEDY, "has the unknown modifier '%s'.",
                            rest + (*rest == ':'));
    add_modifiers(&parsed->modifiers, rest);
    parsed->has_slashes = true;
    return parse_terms(parsed, terms, error);
}

int event_parse_name(struct parsed_event *parsed, const char *text, struct error *error) {
    *parsed = (struct parsed_event){.text = text, .head = parsed->storage};
    snprintf(parsed->storage, sizeof(parsed->storage), "%s", text);

    char *slash = find_terms(parsed->storage);

    if (slash) {
        int r = parse_after_head(parsed, slash + 1, error);

        if (r < 0)
            return r;
        *slash = 0;
    }
    take_modifiers(&parsed->modifiers, parsed->storage);
    parsed->tail = text + strlen(parsed->head);
    if (parsed->modifiers.precise > 3)
        return event_refuse(parsed, error, MODIFIERS_REMEDY,
                            "asks for more precision than exists.");
    return 0;
}
