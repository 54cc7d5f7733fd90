/* Attention for one head, a block of queries at a time, so that scores never leave the cache. */
#include "ops/transformer/heads.h"

#include "base/subnormals.h"
#include "ops/product/product.h"

enum {
    LINE_ELEMENTS = SL_CACHE_LINE / sizeof(float),
    FEW_QUERIES = 2,
    BLOCK_SCORES = 64 * 1024 /* half of a 512 KiB L2 */
};

static int64_t whole_lines(int64_t elements) {
    return sl_divide_up(elements, LINE_ELEMENTS) * LINE_ELEMENTS;
}

static int64_t block_of(const sl_head_shape *shape) {
    int64_t tiles = BLOCK_SCORES / SL_GEMM_ROWS / sl_max(shape->keys, 1);
    return sl_clamp(tiles * SL_GEMM_ROWS, SL_GEMM_ROWS, SL_HEAD_QUERIES);
}

static int64_t key_elements(const sl_kernels *kernels, const sl_head_shape *shape) {
    return whole_lines(sl_panels_size(kernels, shape->depth, shape->keys));
}

static int64_t value_elements(const sl_kernels *kernels, const sl_head_shape *shape) {
    return whole_lines(sl_panels_size(kernels, shape->keys, shape->width));
}

void sl_head_prepare(const sl_kernels *kernels, const sl_head_shape *shape, int64_t queries,
                     sl_work *work) {
    double per_score = 2 * (double)(shape->depth + shape->width) + 4 * SL_COST_PER_ELEMENT;
    work->flops = 2 * (double)queries * (double)shape->keys * (double)(shape->depth + shape->width);
    /* With few queries the time goes into fetching the keys and values, which is about a register
     * tile's work. */
    work->cost = (double)sl_max(queries, SL_GEMM_ROWS) * (double)shape->keys * per_score;
    int64_t rows = 1 + sl_min(block_of(shape), queries);
    int64_t elements = key_elements(kernels, shape) + value_elements(kernels, shape) +
                       rows * whole_lines(shape->keys) + LINE_ELEMENTS;
    work->scratch_bytes = (size_t)elements * sizeof(float);
}

sl_head sl_head_in(void *scratch, const sl_kernels *kernels, const sl_head_shape *shape) {
    sl_head head = {
        .kernels = kernels, .shape = *shape, .block = block_of(shape), .key_panels = scratch};
    head.value_panels = head.key_panels + key_elements(kernels, shape);
    head.spare_row = head.value_panels + value_elements(kernels, shape);
    head.score_stride = whole_lines(shape->keys);
    head.scores = head.spare_row + head.score_stride;
    return head;
}

static bool is_usable(const sl_head *head, sl_head_matrix matrix) {
    return matrix.data && head->shape.queries <= FEW_QUERIES &&
           (matrix.row_stride == 1 || matrix.column_stride == 1);
}

/* y = matrix . x, for `rows` of the matrix, which are `depth` long. */
static void multiply_vector(const sl_head *head, sl_head_matrix matrix, int64_t rows, int64_t depth,
                            const float *x, float *y) {
    if (matrix.column_stride == 1) {
        head->kernels->dot_rows(&(sl_matvec){rows, depth, x, matrix.data, matrix.row_stride, y});
    } else {
        head->kernels->mix_rows(&(sl_matvec){rows, depth, x, matrix.data, matrix.column_stride, y});
    }
}

void sl_head_take_keys(sl_head *head, sl_head_matrix keys) {
    head->keys = is_usable(head, keys) ? keys : (sl_head_matrix){0};
    if (head->keys.data) {
        return;
    }
    head->kernels->pack(&(sl_pack){.rows = head->shape.depth,
                                   .columns = head->shape.keys,
                                   .from = keys.data,
                                   .row_stride = keys.column_stride,
                                   .column_stride = keys.row_stride,
                                   .panels = head->key_panels,
                                   .panel_stride = head->shape.depth * head->kernels->panel_width});
}

void sl_head_take_values(sl_head *head, sl_head_matrix values) {
    head->values = is_usable(head, values) ? values : (sl_head_matrix){0};
    if (head->values.data) {
        return;
    }
    head->kernels->pack(&(sl_pack){.rows = head->shape.keys,
                                   .columns = head->shape.width,
                                   .from = values.data,
                                   .row_stride = values.row_stride,
                                   .column_stride = values.column_stride,
                                   .panels = head->value_panels,
                                   .panel_stride = head->shape.keys * head->kernels->panel_width});
}

static void score(const sl_head *head, int64_t rows, int64_t keys, const float *q,
                  int64_t q_stride) {
    int64_t stride = head->score_stride;
    if (head->keys.data) {
        for (int64_t i = 0; i < rows; i++) {
            multiply_vector(head, head->keys, keys, head->shape.depth, q + i * q_stride,
                            head->scores + i * stride);
        }
        return;
    }
    head->kernels->gemm(&(sl_gemm){.rows = rows,
                                   .columns = keys,
                                   .tap_count = 1,
                                   .tap_depth = head->shape.depth,
                                   .a = q,
                                   .a_stride = q_stride,
                                   .panels = head->key_panels,
                                   .c = head->scores,
                                   .c_stride = stride});
}

/* Sums the first `keys` values by their weights. The kernel takes panels to be as deep as the sum,
 * so it is given one at a time if they are deeper. */
static void mix_values(const sl_head *head, int64_t rows, int64_t keys, float *y,
                       int64_t y_stride) {
    const sl_head_shape *shape = &head->shape;
    if (head->values.data) {
        sl_head_matrix turned = {head->values.data, head->values.column_stride,
                                 head->values.row_stride};
        for (int64_t i = 0; i < rows; i++) {
            multiply_vector(head, turned, shape->width, keys, head->scores + i * head->score_stride,
                            y + i * y_stride);
        }
        return;
    }
    int64_t step = keys < shape->keys ? head->kernels->panel_width : shape->width;
    for (int64_t column = 0; column < shape->width; column += step) {
        head->kernels->gemm(&(sl_gemm){.rows = rows,
                                       .columns = sl_min(step, shape->width - column),
                                       .tap_count = 1,
                                       .tap_depth = keys,
                                       .a = head->scores,
                                       .a_stride = head->score_stride,
                                       .panels = head->value_panels + column * shape->keys,
                                       .c = y + column,
                                       .c_stride = y_stride});
    }
}

void sl_head_attend(const sl_head *head, const sl_head_queries *queries) {
    const sl_head_shape *shape = &head->shape;
    int64_t keys = shape->keys - queries->hidden;
    int64_t end = queries->first + queries->count;
    for (int64_t first = queries->first; first < end; first += head->block) {
        int64_t rows = sl_min(head->block, end - first);
        score(head, rows, keys, queries->q + first * queries->q_stride, queries->q_stride);
        unsigned before = sl_subnormals_flush(); /* a mask of -100 makes such weights */
        if (keys > 0) {
            queries->weigh(head, queries->context, first, rows);
        }
        sl_subnormals_restore(before);
        mix_values(head, rows, keys, queries->y + first * queries->y_stride, queries->y_stride);
    }
}
