/* The memory through which a frame's steps get the weights that are not resident. */
#ifndef SL_FRAME_FEED_H
#define SL_FRAME_FEED_H

#include "frame/ahead.h"

struct sl_frame;

typedef struct sl_feed {
    char *window; /* NULL if the plan has no weights */
    size_t window_bytes;
    atomic_bool has_read; /* from a file, which must then be verified */
    bool reads_ahead;
    sl_ahead ahead; /* for whoever has set `ahead_taken` */

    sl_mutex lock; /* guards what follows */
    sl_condition returned;
    bool window_taken, ahead_taken;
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

/* Whether the frame's steps had better run one at a time, in the plan's order. */
static inline bool sl_feed_wants_order(const sl_feed *feed) {
    return feed->ahead.ring != NULL;
}

/* A window for one step. If another step has the frame's, this may wait for it to end. */
char *sl_feed_take_window(struct sl_frame *frame);
void sl_feed_return_window(struct sl_frame *frame, char *window);

/* Likewise `ahead`, while a step restores a weight. Its holder must not wait for a window. */
void sl_feed_take_ahead(sl_feed *feed);
void sl_feed_return_ahead(sl_feed *feed);

#endif
