/* `top`'s terminal: a heading, a body that scrolls, and a line of keys. All ncurses is here. */
#pragma once

#include "lib/base/error.h"

/* Keys besides characters. */
enum {
    SCREEN_NO_KEY = -1,
    SCREEN_UP = 1000,
    SCREEN_DOWN,
    SCREEN_PAGE_UP,
    SCREEN_PAGE_DOWN,
    SCREEN_ENTER,
    SCREEN_BACK,
    SCREEN_ERASE,
    SCREEN_REDRAW
};

struct screen {
    void *terminal;
    size_t scroll; /* lines of the body that are above the screen */
};

/* Each is safe text, in lines. The body's first line is its title, and does not scroll. */
struct screen_page {
    const char *heading;
    const char *body;
    const char *keys;
    size_t selected; /* a line of the body, after the title */
};

MUST_CHECK int screen_init(struct screen *screen, struct error *error);
void screen_deinit(struct screen *screen);
size_t screen_width(void);
size_t screen_height(void);
void screen_draw(struct screen *screen, const struct screen_page *page);
/* Does not wait. */
int screen_key(void);
