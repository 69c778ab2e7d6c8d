/* The fds that go to a client with a reply. All zeros is empty. */
#pragma once

#include "lib/base/macro.h"
#include "proto/bounds.h"

struct fd_list {
    size_t count;
    int items[PROTO_FDS_MAX];
};

static inline void fd_list_deinit(struct fd_list *list) {
    while (list->count)
        close(list->items[--list->count]);
}
