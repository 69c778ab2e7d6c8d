/*
 * An address space for formats that want addresses. A frame is known by its file and offset, and a
 * file is mapped elsewhere in each process, so each module gets one made-up range. The ranges lie
 * above every real user address and below every kernel address.
 */
#pragma once

#include "client/kperfctl/profile/profile.h"

#define MODULE_SPAN (UINT64_C(1) << 40)

/* A layout is an intern table of these, so modules have ids from 1. */
struct layout_module {
    uint32_t path; /* strings of the profile */
    uint32_t build_id;
};

/* The module of a frame; 0 if out of memory. */
static inline uint32_t layout_add(struct intern *layout, const struct frame *frame) {
    struct layout_module module = {frame->module, frame->build_id};

    return intern_add(layout, &module, sizeof(module));
}

static inline const struct layout_module *layout_module(const struct intern *layout, uint32_t id) {
    return (const void *)intern_get(layout, id)->bytes;
}

static inline uint64_t module_address(uint32_t module, uint64_t offset) {
    return (UINT64_C(1) << 56) + module * MODULE_SPAN + offset % MODULE_SPAN;
}
