/* The arithmetic of passes: which units or layers each one takes, and what it computes. */
#include "frame/passes.h"

/* A run of the page cache that is long enough to pay for its system call. */
#define AMPLE_RUN (16 * SL_KIB)

sl_passes sl_passes_by_units(const sl_weight_use *use, size_t window_units) {
    const sl_recipe *recipe = sl_recipe_of(use->storage);
    const sl_packing *packing = &recipe->packing;
    size_t most = sl_size_min(window_units, use->pass_bytes / use->storage->unit_bytes);
    most = sl_size_max(most, 1);
    sl_passes passes = {.inner = use->storage->unit_count};
    int axis = 0;
    do {
        bool is_batch = axis < packing->batch_rank;
        passes.length = (size_t)(is_batch ? packing->view.dims[axis++] : recipe->packed.dims[1]);
        passes.inner /= passes.length;
    } while (passes.inner > most);
    passes.runs = (size_t)sl_divide_up((int64_t)passes.length, (int64_t)(most / passes.inner));
    passes.count = use->storage->unit_count / (passes.length * passes.inner) * passes.runs;
    return passes;
}

sl_units sl_passes_units(const sl_passes *passes, size_t index) {
    size_t run = index % passes->runs;
    size_t first = passes->length * run / passes->runs;
    size_t end = passes->length * (run + 1) / passes->runs;
    return (sl_units){(index / passes->runs * passes->length + first) * passes->inner,
                      (end - first) * passes->inner};
}

static bool intersect(sl_region *region, int axis, int64_t start, int64_t end) {
    end = sl_min(end, region->start[axis] + region->count[axis]);
    region->start[axis] = sl_max(start, region->start[axis]);
    region->count[axis] = end - region->start[axis];
    return region->count[axis] > 0;
}

bool sl_passes_narrow(const sl_weight_use *use, sl_units units, sl_region *region) {
    if (use->output_axis < 0) { /* a vector, which is one unit */
        return true;
    }
    const sl_recipe *recipe = sl_recipe_of(use->storage);
    const sl_tensor *view = &recipe->packing.view;
    int64_t panels = recipe->packed.dims[1];
    int64_t width = recipe->packed.dims[3];
    int64_t columns = view->dims[view->rank - 1];
    int64_t first = (int64_t)units.first;
    int64_t last = first + (int64_t)units.count - 1;
    int64_t start = first % panels * width;
    int64_t end = sl_min((last % panels + 1) * width, columns);
    first /= panels;
    last /= panels;
    if (use->batch_axis == use->output_axis) {
        return intersect(region, use->output_axis, first * columns + start, last * columns + end);
    }
    for (int axis = recipe->packing.batch_rank - 1; axis >= 0; axis--) {
        int64_t size = view->dims[axis];
        if (size > 1 && !intersect(region, use->batch_axis + axis, first % size, last % size + 1)) {
            return false;
        }
        first /= size;
        last /= size;
    }
    return intersect(region, use->output_axis, start, end);
}

/* A pass by units reads a short run of every row. That is quick only from the page cache, and only
 * if the runs are long; but unlike a pass over the depth, it writes each result once. */
size_t sl_passes_by_depth(const sl_weight_use *use, size_t window_bytes, bool reads_directly) {
    const sl_storage *storage = use->storage;
    size_t bytes = sl_size_min(window_bytes, use->pass_bytes);
    if (!use->resumes || bytes >= storage->bytes) {
        return 0;
    }
    size_t layers = bytes / sl_storage_layer_bytes(storage);
    bool has_long_runs = bytes / storage->depth >= AMPLE_RUN && !reads_directly;
    if (layers < sl_size_min(SL_LEAST_LAYERS, storage->depth) || has_long_runs) {
        return 0;
    }
    return (size_t)sl_divide_up((int64_t)storage->depth, (int64_t)layers);
}
