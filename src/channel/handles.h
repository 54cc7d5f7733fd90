/* The table of the user's tensors. A handle is an index, under a serial number that no other handle
 * in the process has had, so a stale or foreign one finds nothing. */
#ifndef SL_CHANNEL_HANDLES_H
#define SL_CHANNEL_HANDLES_H

#include "channel/cells/cell.h"

typedef struct sl_handles {
    struct sl_handle_entry *entries;
    size_t capacity, count;
    size_t first_free; /* if `count` is below `capacity` */
} sl_handles;

/* Without the lock. Never 0. */
uint64_t sl_next_serial(void);

/* Makes sure of room for `count` more, until the lock is next let go. May unlock. */
sl_status sl_handles_reserve(sl_channel *channel, size_t count);

/* Takes over the view, and leaves it empty. */
sl_handle sl_handles_add(sl_handles *handles, sl_view *view);

/* The view is the table's own, and valid until the lock is next let go. The first gives NULL
 * where the second fails. */
sl_view *sl_handles_look_up(sl_handles *handles, sl_handle handle);
sl_status sl_handles_find(sl_handles *handles, sl_handle handle, sl_view **view);

/* A copy of it. */
sl_status sl_handles_copy(sl_handles *handles, sl_handle handle, sl_view *view);

/* The place, in the table, of the variable that a handle holds. NULL if there is no such handle. */
struct sl_variable **sl_handles_variable(sl_handles *handles, sl_handle handle);

/* A new handle to a view, which it copies. May unlock. */
sl_status sl_handles_alias(sl_channel *channel, const sl_view *view, sl_handle *handle);

void sl_handles_clear(sl_channel *channel);

#endif
