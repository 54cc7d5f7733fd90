/* Tiles and finishes for operators that end in a GEMM. */
#include "ops/product/product.h"

#include "kernels/narrow.h"

/* Sized for a 512 KiB L2. The GEMM kernel passes over a tile's input once for every panel, and
 * fused operators pass over its output right afterwards. */
enum {
    TILE_INPUT_ELEMENTS = 100 * 1024,
    TILE_OUTPUT_ELEMENTS = 48 * 1024,
    TILE_COPY_ELEMENTS = 512 * 1024, /* bounds scratch where even a few rows overflow the cache */
    MOST_ROWS = 4096,
    AMPLE_ROWS = 96,  /* repay loading a panel, and hide a part-filled register tile */
    UNCUT_ROWS = 168, /* halving fewer would leave too far under AMPLE_ROWS */
    AMPLE_PANELS = 3, /* repay fetching or copying a tile's input */
    TILES_PER_THREAD = 8,
    COPYING_TILES_PER_THREAD = 2
};

/* About 4 microseconds, as for other operators' tiles. */
#define LEAST_TILE_COST 4e5

static int64_t tile_count(const sl_work *work) {
    return (int64_t)sl_work_tile_count(work);
}

static int64_t grains_of(const sl_work *work, const sl_cut *cut) {
    return sl_divide_up(work->output->dims[cut->axis], cut->grain);
}

int64_t sl_product_tile_rows(const sl_work *work, int column_axis) {
    int64_t rows = 1;
    for (int axis = 0; axis < work->output->rank; axis++) {
        rows *= axis == column_axis ? 1 : sl_work_extent(work, axis);
    }
    return rows;
}

/* The operand that threads should not share varies slowest. Row axes go outermost first. */
static void offer_axes(const sl_product *product, sl_work *work) {
    int last = work->output->rank - 1;
    int inner_row_axis = product->column_axis == last ? last - 1 : last;
    if (product->column_axis >= 0 && product->heavy_weights) {
        sl_work_limit(work, product->column_axis, product->column_grain, INT64_MAX);
    }
    for (int axis = 0; axis <= last; axis++) {
        if (axis != product->column_axis) {
            sl_work_limit(work, axis, axis == inner_row_axis ? SL_GEMM_ROWS : 1, INT64_MAX);
        }
    }
    if (product->column_axis >= 0) {
        sl_work_limit(work, product->column_axis, product->column_grain, INT64_MAX);
    }
}

static int64_t row_limit(const sl_product *product, int64_t columns) {
    int64_t row_elements = sl_max(product->row_elements, 1);
    int64_t rows = TILE_INPUT_ELEMENTS / row_elements;
    if (!product->heavy_weights) {
        rows = sl_min(rows, TILE_OUTPUT_ELEMENTS / columns);
    }
    rows = sl_clamp(rows, UNCUT_ROWS, MOST_ROWS);
    return product->copies_input ? sl_min(rows, TILE_COPY_ELEMENTS / row_elements) : rows;
}

/* Inner axes stay whole as long as they can, so that a tile's rows are evenly spaced. */
static void limit_rows(sl_work *work, int column_axis, int64_t rows) {
    for (int axis = work->output->rank - 1; axis >= 0; axis--) {
        if (axis != column_axis) {
            sl_work_limit(work, axis, 1, rows);
            rows /= sl_work_extent(work, axis);
        }
    }
}

/* Cuts the columns, or else the rows, until there are `tiles` in all. */
static void split(sl_work *work, int column_axis, bool columns, int64_t tiles) {
    for (sl_cut *cut = work->cuts; cut < work->cuts + work->cut_count; cut++) {
        if ((cut->axis == column_axis) == columns) {
            int64_t elsewhere = tile_count(work) / cut->parts;
            cut->parts = sl_clamp(sl_divide_up(tiles, elsewhere), cut->parts, grains_of(work, cut));
        }
    }
}

void sl_product_cut(const sl_product *product, sl_work *work) {
    int axis = product->column_axis;
    int64_t columns = axis < 0 ? 1 : work->output->dims[axis];
    int64_t rows = sl_tensor_count(work->output) / columns;
    bool input_is_at_hand =
        !product->copies_input && product->row_elements <= TILE_INPUT_ELEMENTS / rows;
    int64_t ample_columns = (input_is_at_hand ? 1 : AMPLE_PANELS) * product->column_grain;
    bool by_columns = product->heavy_weights;

    offer_axes(product, work);
    limit_rows(work, axis, row_limit(product, columns));
    int64_t row_tiles = tile_count(work);
    if (axis >= 0) {
        int64_t fitting = TILE_OUTPUT_ELEMENTS / sl_product_tile_rows(work, axis);
        sl_work_limit(work, axis, 1, sl_max(fitting + product->column_grain - 1, ample_columns));
    }

    int64_t threads = work->threads;
    double affordable = work->cost / LEAST_TILE_COST;
    if (threads > 1 && affordable >= 2) {
        bool recopies = by_columns && product->copies_input;
        int64_t most = threads * (recopies ? COPYING_TILES_PER_THREAD : TILES_PER_THREAD);
        int64_t wanted = affordable < (double)most ? (int64_t)affordable : most;
        int64_t ample = by_columns ? row_tiles * (columns / ample_columns) : rows / AMPLE_ROWS;
        int64_t tiles = sl_min(wanted, ample);
        int64_t least = sl_min(wanted, threads);
        split(work, axis, by_columns, sl_max(tiles - tiles % threads, least));
        split(work, axis, !by_columns, least);
    }
    sl_work_even_out(work);
}

sl_finish sl_product_finish(const sl_job *job, size_t bias, int64_t column, int64_t offset,
                            int64_t stride) {
    const sl_fused *fused = &job->call->fused;
    return (sl_finish){
        .bias = bias ? (const float *)job->inputs[bias] + column : NULL,
        .residual = fused->residual ? (const float *)job->inputs[fused->residual] + offset : NULL,
        .residual_stride = stride,
        .clamps = fused->clamps,
        .low = fused->low,
        .high = fused->high,
    };
}

size_t sl_product_scratch_bytes(const sl_call *call, size_t bytes) {
    size_t panel = SL_WIDENED_ROWS * (size_t)call->kernels->panel_width * sizeof(float);
    size_t spare = call->fused.residual ? SL_GEMM_SPARE * sizeof(float) : 0;
    return bytes + (call->half_format == SL_PANELS_FLOAT32 ? spare : panel);
}

void *sl_product_scratch(const sl_job *job) {
    size_t taken = sl_product_scratch_bytes(job->call, 0);
    return taken ? (char *)job->scratch + taken : job->scratch;
}

int64_t sl_product_following(const sl_job *job, const sl_gemm *gemm, int column_axis) {
    const sl_region *region = &job->region;
    bool has_more = column_axis >= 0 && region->start[column_axis] + region->count[column_axis] <
                                            job->call->outputs[0]->dims[column_axis];
    int64_t depth = gemm->tap_count * gemm->tap_depth;
    return has_more ? sl_panels_size(job->call->kernels, depth, gemm->columns) : 0;
}

void sl_product_multiply(const sl_job *job, sl_gemm *gemm, int64_t offset, int64_t next) {
    const sl_kernels *kernels = job->call->kernels;
    sl_panel_format format = job->call->half_format;
    if (format == SL_PANELS_FLOAT32) {
        gemm->panels = (const float *)job->inputs[1] + offset;
        gemm->upcoming = next ? gemm->panels + next : NULL; /* at most just past the window */
        gemm->spare = job->call->fused.residual ? job->scratch : NULL;
        kernels->gemm(gemm);
        return;
    }
    int64_t size = sl_panel_element_bytes(format);
    sl_narrow halves = {
        .values = {format, (const char *)job->inputs[1] + offset * size,
                   gemm->tap_count * gemm->tap_depth * kernels->panel_width * size}};
    kernels->narrow_gemm(gemm, &halves, job->scratch);
}

bool sl_footprint_fused(const sl_call *call, size_t input, const sl_region *region,
                        sl_region *needed) {
    if (input < call->op->max_inputs) {
        return false;
    }
    if (input == call->fused.residual) {
        *needed = *region;
        return true;
    }
    int column_axis = call->op->traits & SL_OP_CHANNELS ? 1 : call->outputs[0]->rank - 1;
    for (int axis = 0; axis < call->inputs[input]->rank; axis++) {
        if (call->inputs[input]->dims[axis] > 1) {
            needed->start[axis] = region->start[column_axis];
            needed->count[axis] = region->count[column_axis];
        }
    }
    return true;
}
