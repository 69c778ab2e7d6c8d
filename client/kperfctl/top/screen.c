#include "client/kperfctl/top/screen.h"

#include "client/kperfctl/output/text.h"

#include <curses.h>

#define ESCAPE 27
#define DELETE 127
#define ESCAPE_DELAY_MS 50

int screen_init(struct screen *screen, struct error *error) {
    if (!(screen->terminal = newterm(NULL, stdout, stdin)))
        return error_set(error, ERROR_UNSUPPORTED,
                         "Set TERM to the kind of terminal that this is, as xterm.",
                         "The terminal '%s' is unknown.", getenv("TERM") ?: "");
    cbreak();
    noecho();
    nodelay(stdscr, TRUE);
    keypad(stdscr, TRUE);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    return 0;
}

void screen_deinit(struct screen *screen) {
    if (screen->terminal) {
        endwin();
        delscreen(TAKE_PTR(screen->terminal));
    }
}

size_t screen_width(void) {
    return (size_t)MAX(COLS, 1);
}

size_t screen_height(void) {
    return (size_t)MAX(LINES, 1);
}

static const char *next_line(const char *text) {
    text += strcspn(text, "\n");
    return text + (*text == '\n');
}

/* Draws the first line of `text`. */
static void draw_line(int y, const char *text, attr_t look) {
    CLEANUP(freep) char *line = strndup(text, strcspn(text, "\n"));
    CLEANUP(buffer_deinit) struct buffer fitted = {0};

    text_fit(&fitted, line ?: "", screen_width());
    mvaddstr(y, 0, buffer_cstring(&fitted) ?: "");
    mvchgat(y, 0, -1, look, 0, NULL);
}

void screen_draw(struct screen *screen, const struct screen_page *page) {
    const char *text = page->heading;
    int y = 0;

    erase();
    for (; *text && y < MAX(LINES / 3, 1); text = next_line(text), y++)
        draw_line(y, text, y ? A_NORMAL : A_BOLD);
    draw_line(y + 1, page->body, A_BOLD);
    y += 2;

    size_t room = (size_t)MAX(LINES - 1 - y, 1), line = 0;

    screen->scroll = MIN(screen->scroll, page->selected);
    if (page->selected >= screen->scroll + room)
        screen->scroll = page->selected - room + 1;
    for (text = next_line(page->body); *text && y < LINES - 1; text = next_line(text), line++)
        if (line >= screen->scroll)
            draw_line(y++, text, line == page->selected ? A_REVERSE : A_NORMAL);
    draw_line(LINES - 1, page->keys, A_REVERSE);
    refresh();
}

int screen_key(void) {
    static const struct {
        int code, key;
    } keys[] = {
        {ERR, SCREEN_NO_KEY},        {KEY_UP, SCREEN_UP},           {KEY_BACKSPACE, SCREEN_ERASE},
        {KEY_DOWN, SCREEN_DOWN},     {DELETE, SCREEN_ERASE},        {'\b', SCREEN_ERASE},
        {KEY_PPAGE, SCREEN_PAGE_UP}, {KEY_NPAGE, SCREEN_PAGE_DOWN}, {'\n', SCREEN_ENTER},
        {KEY_ENTER, SCREEN_ENTER},   {KEY_RIGHT, SCREEN_ENTER},     {ESCAPE, SCREEN_BACK},
        {KEY_LEFT, SCREEN_BACK},     {KEY_RESIZE, SCREEN_REDRAW},
    };
    int code = getch();

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].code == code)
            return keys[i].key;
    return code;
}
