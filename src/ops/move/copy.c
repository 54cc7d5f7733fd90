/* Copying between layouts. */
#include <string.h>

#include "base/walk.h"
#include "ops/support.h"

static inline void copy_elements(char *to, const char *from, const sl_walk *walk, int64_t size) {
    int64_t length = walk->length;
    int64_t to_step = walk->step[0];
    int64_t from_step = walk->step[1];
    if (to_step == 1 && from_step == 0) { /* a loop that the compiler vectorises */
        uint64_t element = 0;
        memcpy(&element, from, (size_t)size);
        for (int64_t i = 0; i < length; i++) {
            memcpy(to + i * size, &element, (size_t)size);
        }
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
    }
}

static void copy_row(char *to, const char *from, const sl_walk *walk, int64_t size) {
    if (walk->step[0] == 1 && walk->step[1] == 1) {
        memcpy(to, from, (size_t)(walk->length * size));
        return;
    }
    switch (size) { /* a constant size makes each memcpy one move */
    case 1: copy_elements(to, from, walk, 1); break;
    case 2: copy_elements(to, from, walk, 2); break;
    case 4: copy_elements(to, from, walk, 4); break;
    default: copy_elements(to, from, walk, 8); break;
    }
}

/* If the source is contiguous along one of the outer loops, makes that loop the innermost. */
static bool find_transposition(sl_walk *walk) {
    if (walk->step[0] != 1 || walk->step[1] == 1 || walk->step[1] == 0) {
        return false;
    }
    for (int level = 0; level < walk->depth; level++) {
        struct sl_walk_loop loop = walk->loops[level];
        if (loop.step[1] == 1) {
            walk->loops[level] = walk->loops[0];
            walk->loops[0] = loop;
            return true;
        }
    }
    return false;
}

void sl_copy_region(const sl_kernels *kernels, const sl_region *region, const sl_tensor *to,
                    void *to_data, const sl_tensor *from, const void *from_data) {
    const sl_tensor *tensors[] = {to, from};
    int64_t size = (int64_t)sl_dtype_bytes(to->dtype);
    sl_walk walk;
    if (!sl_walk_begin(&walk, region, tensors, 2)) {
        return;
    }
    bool transposes = size == 4 && find_transposition(&walk);
    struct sl_walk_loop across = transposes ? sl_walk_take_loop(&walk) : (struct sl_walk_loop){0};
    do {
        char *target = (char *)to_data + walk.offset[0] * size;
        const char *source = (const char *)from_data + walk.offset[1] * size;
        if (transposes) {
            kernels->transpose(target, across.step[0], source, walk.step[1], walk.length,
                               across.count);
        } else {
            copy_row(target, source, &walk, size);
        }
    } while (sl_walk_next(&walk));
}

static sl_status copy_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_copy_region(call->kernels, &job->region, call->outputs[0], job->outputs[0], call->inputs[0],
                   job->inputs[0]);
    return SL_OK;
}

const sl_op sl_op_copy = {
    .name = "Copy",
    .domain = "sluice",
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = sl_infer_same,
    .layout = sl_layout_any,
    .prepare = sl_prepare_pointwise,
    .footprint = sl_footprint_pointwise,
    .run = copy_run,
};
