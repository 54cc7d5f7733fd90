/* The memory through which a frame's steps get the weights that are not resident. */
#ifndef SL_NET_FEED_H
#define SL_NET_FEED_H

#include "plan/plan.h"

struct sl_frame;

typedef struct sl_feed {
    char *window; /* may be NULL */
    size_t window_bytes;
    atomic_bool window_taken;
    atomic_bool has_read; /* from a file, which must then be verified */
} sl_feed;

/* What a feed is charged at the least. */
size_t sl_feed_minimum(const sl_plan *plan);

/* `spare` is how much more than its minimum it may take. Once this has succeeded, no step fails for
 * want of memory, whatever other runs take or evict. */
sl_status sl_feed_open(struct sl_frame *frame, size_t spare);

/* Also after a failed sl_feed_open, or none. */
void sl_feed_close(struct sl_frame *frame);

/* Whether some weight of the plan is not resident. */
bool sl_plan_must_stream(const sl_plan *plan);

#endif
