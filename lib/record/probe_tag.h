/*
 * What a probe site means. The kernel copies a site's tag into each of its samples, so pairing
 * needs no table of sites, and goes on after a restart.
 *
 * A body is a function's code, with its cold parts. Bodies that nobody asked for are probed too,
 * where a traced function ends by jumping to them.
 */
#pragma once

#include <stdint.h>

enum probe_role {
    PROBE_ENTRY = 1 << 0,
    PROBE_RETURN = 1 << 1,    /* a return instruction */
    PROBE_TAIL_CALL = 1 << 2, /* a jump to the entry of the body `target` */
    PROBE_LOOP = 1 << 3,      /* a branch back to the body's own entry */
    PROBE_GOROUTINE = 1 << 4, /* in Go code, whose stacks move and change threads */
    PROBE_USDT = 1 << 5,
    PROBE_USDT_BEGIN = 1 << 6, /* these two time the event `target` between them */
    PROBE_USDT_END = 1 << 7,
    PROBE_USDT_FRAMED = 1 << 8, /* both have the same stack pointer, so they may nest */
    PROBE_NOT_TAKEN = 1 << 9,   /* follows a conditional PROBE_TAIL_CALL or PROBE_LOOP */
};

#define PROBE_NO_EVENT UINT16_MAX

struct probe_tag {
    uint16_t roles;
    uint16_t body;
    uint16_t target;
    uint16_t event; /* an index into the session's, or PROBE_NO_EVENT */
};

/* How a probe's raw data ends. The opener's fetch arguments are in this order. */
struct probe_arguments {
    struct probe_tag tag;
    uint64_t sp, return_address;
    uint64_t goroutine, stack_top; /* 0 without PROBE_GOROUTINE */
};
