/* Cuts a packed weight into passes that fit a window. */
#ifndef SL_FRAME_PASSES_H
#define SL_FRAME_PASSES_H

#include "plan/plan.h"

/* Units are numbered by a matrix's place in its batch and then by panel. Each pass takes a run of
 * one of those axes and all of the later ones, so that it makes a box of the output. */
typedef struct sl_passes {
    size_t count;
    size_t length, runs; /* of that axis, and how many it is cut into */
    size_t inner;        /* units for each index of it */
} sl_passes;

/* The window has room for `window_units`, and for one at least. */
sl_passes sl_passes_by_units(const sl_weight_use *use, size_t window_units);
sl_units sl_passes_units(const sl_passes *passes, size_t index);

/* Narrows `region` to what those units compute. False if nothing is left. */
bool sl_passes_narrow(const sl_weight_use *use, sl_units units, sl_region *region);

/* How many passes over the depth to make, or 0 if passes by units are the better way. */
size_t sl_passes_by_depth(const sl_weight_use *use, size_t window_bytes, bool reads_directly);

#endif
