/*
 * Where a report goes. Writers append to `buffer` and call output_spill() between records, so
 * memory stays bounded. The first failure is remembered, and reported by output_flush or _commit.
 */
#pragma once

#include "lib/base/buffer.h"
#include "lib/base/error.h"

struct output {
    struct buffer buffer;
    int fd; /* -1 for an output that stays in `buffer` */
    bool owns_fd;
    const char *name;  /* for messages */
    char *final_path;  /* set if the file appears only at output_commit */
    char *temp_path;   /* the name that it has meanwhile, if any */
    bool deferred;     /* it is written in place, but not before the first write is due */
    uint64_t identity; /* a hash that equal files share; 0 if it is not a regular file */
    uint64_t written;  /* bytes that have left `buffer` */
    int failure;       /* negative errno */
    bool terminal;
    bool colour;
    size_t width; /* in columns; 0 for no limit */
};

#define OUTPUT_IN_MEMORY ((struct output){.fd = -1, .name = "memory"})

enum output_flags {
    OUTPUT_STDERR = 1,   /* without a path, use standard error rather than standard output */
    OUTPUT_IN_PLACE = 2, /* let others read the file as it grows, from the first flush on */
    OUTPUT_PRIVATE = 4,  /* for its owner alone */
};

/*
 * `path` is NULL for the default stream, or "-" for standard output. `out` is OUTPUT_IN_MEMORY.
 * This finds out all that it can of whether writing will work, and leaves the file as it is.
 */
MUST_CHECK int output_open(struct output *out, const char *path, unsigned flags,
                           struct error *error);
/* Refuses a `path`, as output_open takes it, that is the file `input` under any name. */
MUST_CHECK int output_check_spares(const char *path, const char *input, struct error *error);
/* Discards a file that was not committed. */
void output_deinit(struct output *out);
/* Writes the buffer out if it has grown large, all but its last byte. Gives `failure`. */
int output_spill(struct output *out);
MUST_CHECK int output_flush(struct output *out, struct error *error);
/* Flushes, and puts the file in place. With `durable`, the data is on the disk first. */
MUST_CHECK int output_commit(struct output *out, bool durable, struct error *error);

static inline bool output_is_same(const struct output *a, const struct output *b) {
    return (a->identity && a->identity == b->identity) || a->fd == b->fd;
}

static inline uint64_t output_position(const struct output *out) {
    return out->written + out->buffer.size;
}

#define STYLE_PLAIN "0"
#define STYLE_BOLD "1"
#define STYLE_DIM "2"
#define STYLE_RED "31"
#define STYLE_GREEN "32"
#define STYLE_YELLOW "33"

/* Does nothing where colour is not wanted. */
void output_style(struct output *out, const char *style);
