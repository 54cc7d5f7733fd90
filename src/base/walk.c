/* Turns a region into the fewest nested loops. */
#include "base/walk.h"

#include <assert.h>
#include <string.h>

typedef struct sl_walk_loop loop;

static bool continues(const loop *inner, const loop *outer, size_t operands) {
    for (size_t i = 0; i < operands; i++) {
        if (outer->step[i] != inner->step[i] * inner->count) {
            return false;
        }
    }
    return true;
}

loop sl_walk_take_loop(sl_walk *walk) {
    if (walk->depth == 0) {
        return (loop){.count = 1};
    }
    loop taken = walk->loops[0];
    walk->depth--;
    memmove(walk->loops, walk->loops + 1, (size_t)walk->depth * sizeof taken);
    return taken;
}

bool sl_walk_begin(sl_walk *walk, const sl_region *region, const sl_tensor *const *tensors,
                   size_t count) {
    assert(count >= 1 && count <= SL_WALK_OPERANDS);
    int rank = tensors[0]->rank;
    int order[SL_MAX_RANK];
    sl_tensor_order(tensors[0], order);
    walk->operands = count;
    walk->depth = 0;
    memset(walk->offset, 0, sizeof walk->offset);

    for (int place = rank - 1; place >= 0; place--) {
        int axis = order[place];
        loop *added = &walk->loops[walk->depth];
        added->index = 0;
        added->count = region->count[axis];
        if (added->count == 0) {
            return false;
        }
        for (size_t i = 0; i < count; i++) {
            added->step[i] = tensors[i] ? sl_tensor_stride_in(tensors[i], rank, axis) : 0;
            walk->offset[i] += region->start[axis] * added->step[i];
        }
        if (walk->depth > 0 && continues(added - 1, added, count)) {
            added[-1].count *= added->count;
        } else if (added->count > 1) {
            walk->depth++;
        }
    }

    loop row = sl_walk_take_loop(walk);
    walk->length = row.count;
    memcpy(walk->step, row.step, count * sizeof row.step[0]);
    return true;
}
