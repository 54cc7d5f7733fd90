/* Reads a frame's weights ahead of the steps that need them, in the order of the plan's steps. */
#ifndef SL_FRAME_AHEAD_H
#define SL_FRAME_AHEAD_H

#include "memory/ring.h"
#include "plan/plan.h"

typedef enum sl_route {
    SL_ROUTE_CACHED, /* the files are in the page cache, so there is nothing to wait for */
    SL_ROUTE_COLD,   /* the kernel is asked to bring them there */
    SL_ROUTE_DIRECT  /* they stay out of it, and come through a ring if there is memory for one */
} sl_route;

/* A point in the reading of a plan's weights. */
typedef struct sl_bookmark {
    size_t step, use;
    uint64_t offset; /* in the file; anything before the weight means its start */
} sl_bookmark;

/* One thread at a time. */
typedef struct sl_ahead {
    const sl_plan *plan;
    sl_route route;
    sl_ring *ring;    /* may be NULL */
    sl_bookmark next; /* all before this has been asked for */
    uint64_t lead;    /* on the cold route: asked for, and not yet used */
} sl_ahead;

/* Looks at the page cache, if the reader leaves a choice. `own_bytes` is what the Runtime itself
 * may come to take of the container's room. */
sl_route sl_ahead_choose(const sl_plan *plan, const sl_reader *reader, size_t own_bytes);

/* Asks for as much as there is room for. */
void sl_ahead_advance(sl_ahead *ahead);

/* Before reading `span`, which belongs to the weight at `at`. The ring then holds it, if it can. A
 * step that runs in bands is not followed by the next in the plan, so reading stops with its
 * weight.
 */
void sl_ahead_await(sl_ahead *ahead, sl_bookmark at, sl_span span, bool in_bands);

/* After reading it. */
void sl_ahead_consume(sl_ahead *ahead, sl_bookmark at, sl_span span, bool in_bands);

#endif
