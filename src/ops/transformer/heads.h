/* One head of attention: the core of the fused operator and of ONNX's. */
#ifndef SL_OPS_TRANSFORMER_HEADS_H
#define SL_OPS_TRANSFORMER_HEADS_H

#include "ops/op.h"

enum {
    SL_HEAD_QUERIES = 8 * SL_GEMM_ROWS /* a block; its scores stay in L1 for 128 keys */
};

typedef struct sl_head_shape {
    int64_t queries, keys;
    int64_t depth; /* of a query or a key */
    int64_t width; /* of a value or a result */
} sl_head_shape;

/* A row for each key or value, with any strides. */
typedef struct sl_head_matrix {
    const float *data;
    int64_t row_stride, column_stride;
} sl_head_matrix;

typedef struct sl_head {
    const sl_kernels *kernels;
    sl_head_shape shape;
    int64_t block;                    /* queries at a time */
    sl_head_matrix keys, values;      /* if they are used where they lie; else they have no data */
    float *key_panels, *value_panels; /* all in scratch */
    float *scores;                    /* a row for each query of a block */
    int64_t score_stride;
    float *spare_row; /* an element for each key, for `weigh` to use */
} sl_head;

typedef struct sl_head_queries {
    int64_t first, count;
    const float *q; /* query 0 */
    float *y;       /* its result */
    int64_t q_stride, y_stride;
    int64_t hidden; /* the last keys, which none of these queries sees; they get no scores */

    /* Turns the scores of `count` queries from `first`, which are their products with the keys,
     * into their weights. */
    void (*weigh)(const sl_head *head, const void *context, int64_t first, int64_t count);
    const void *context;
} sl_head_queries;

/* Sets the cost of `queries` in all, and the scratch for a head, a whole number of cache lines. */
void sl_head_prepare(const sl_kernels *kernels, const sl_head_shape *shape, int64_t queries,
                     sl_work *work);

sl_head sl_head_in(void *scratch, const sl_kernels *kernels, const sl_head_shape *shape);

/* These pack them, unless the head has too few queries for that to pay. */
void sl_head_take_keys(sl_head *head, sl_head_matrix keys);
void sl_head_take_values(sl_head *head, sl_head_matrix values);

void sl_head_attend(const sl_head *head, const sl_head_queries *queries);

#endif
