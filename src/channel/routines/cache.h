/* What a channel has made before and may be asked for again: rows, routines and small
 * constants. Each table has a fixed size, and a new entry pushes out an old one. */
#ifndef SL_CHANNEL_ROUTINES_CACHE_H
#define SL_CHANNEL_ROUTINES_CACHE_H

#include "channel/calls/shortcut.h"

enum {
    SL_CACHED_ROWS = 64,
    SL_ROUTINE_SETS = 128, /* of two: about the distinct operations in a training step */
    SL_SHARED_CONSTANTS = 64,
    SL_LARGEST_CONSTANT = 256 /* bytes: scalars, and lists of sizes */
};

typedef struct sl_cache {
    struct sl_cached_row {
        const sl_op *op;
        int opset;
    } rows[SL_CACHED_ROWS];
    sl_routine *routines[SL_ROUTINE_SETS][2]; /* the more recently used first */
    sl_shortcut shortcuts[SL_SHORTCUTS];
    sl_view constants[SL_SHARED_CONSTANTS];
} sl_cache;

/* As sl_op_find, for a domain that is "" if it is ONNX's own. */
const sl_op *sl_cache_find_row(sl_cache *cache, const char *domain, const char *name, int opset);

/* A reference to the routine for an order, which is made if need be. May unlock. */
sl_status sl_cache_find_routine(sl_channel *channel, const sl_order *order, sl_routine **routine);

/* The entry where a row-major constant belongs, and whether it is that constant now. */
bool sl_cache_find_constant(sl_cache *cache, const sl_tensor *tensor, const void *contents,
                            sl_view **entry);

/* Says if there was anything in it. */
bool sl_cache_clear(sl_channel *channel);

#endif
