/* Visits a region of several tensors together, a row at a time. */
#ifndef SL_BASE_WALK_H
#define SL_BASE_WALK_H

#include "base/tensor.h"

enum {
    SL_WALK_OPERANDS = 10
};

/* Axes are nested as in the first tensor's memory and merged where every tensor allows, so rows
 * are as long as they can be. To keep an axis out of the walk, give it a count of 1.
 *
 *     sl_walk walk;
 *     for (bool more = sl_walk_begin(&walk, region, tensors, 2); more; more = sl_walk_next(&walk))
 *         for (int64_t i = 0; i < walk.length; i++)
 *             y[walk.offset[0] + i * walk.step[0]] = x[walk.offset[1] + i * walk.step[1]];
 */
typedef struct sl_walk {
    int64_t length;                   /* of every row */
    int64_t offset[SL_WALK_OPERANDS]; /* of this row in each tensor, in elements */
    int64_t step[SL_WALK_OPERANDS];   /* along a row; 0 where a tensor is broadcast */

    size_t operands;
    int depth; /* loops around the row, innermost first */
    struct sl_walk_loop {
        int64_t index, count;
        int64_t step[SL_WALK_OPERANDS];
    } loops[SL_MAX_RANK];
} sl_walk;

/* `region` lies in `tensors[0]`, to which the others are broadcast. A NULL among the others stays
 * at offset 0. Returns false if the region is empty. */
bool sl_walk_begin(sl_walk *walk, const sl_region *region, const sl_tensor *const *tensors,
                   size_t count);

static inline bool sl_walk_next(sl_walk *walk) {
    for (int level = 0; level < walk->depth; level++) {
        struct sl_walk_loop *loop = &walk->loops[level];
        bool wraps = ++loop->index == loop->count;
        int64_t moves = wraps ? 1 - loop->count : 1;
        for (size_t i = 0; i < walk->operands; i++) {
            walk->offset[i] += moves * loop->step[i];
        }
        if (!wraps) {
            return true;
        }
        loop->index = 0;
    }
    return false;
}

/* Takes the innermost loop out of a walk that has just begun, for callers that handle a plane of
 * rows at a time. Its count is 1 if there is none. */
struct sl_walk_loop sl_walk_take_loop(sl_walk *walk);

#endif
