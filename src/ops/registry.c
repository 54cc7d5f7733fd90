/* The list of operator families, and finding a row in them. */
#include "ops/op.h"

#include <string.h>

extern const sl_op_family sl_family_activation, sl_family_arithmetic, sl_family_attention,
    sl_family_cast, sl_family_concat, sl_family_conv, sl_family_conv_transpose, sl_family_gather,
    sl_family_generate, sl_family_logic, sl_family_matmul, sl_family_normalize, sl_family_pool,
    sl_family_random, sl_family_reduce, sl_family_reshape, sl_family_resize, sl_family_scan,
    sl_family_slice, sl_family_softmax, sl_family_bitwise, sl_family_einsum, sl_family_scatter,
    sl_family_top, sl_family_mark, sl_family_blocks, sl_family_rearrange, sl_family_quantize,
    sl_family_standardize;

const sl_op_family *const sl_op_families[] = {
    &sl_family_reshape,   &sl_family_arithmetic,  &sl_family_gather,
    &sl_family_generate,  &sl_family_concat,      &sl_family_matmul,
    &sl_family_conv,      &sl_family_slice,       &sl_family_activation,
    &sl_family_normalize, &sl_family_logic,       &sl_family_cast,
    &sl_family_softmax,   &sl_family_reduce,      &sl_family_scan,
    &sl_family_pool,      &sl_family_attention,   &sl_family_conv_transpose,
    &sl_family_resize,    &sl_family_random,      &sl_family_bitwise,
    &sl_family_einsum,    &sl_family_scatter,     &sl_family_top,
    &sl_family_mark,      &sl_family_blocks,      &sl_family_rearrange,
    &sl_family_quantize,  &sl_family_standardize, NULL,
};

static const char *canonical(const char *domain) {
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

const sl_op *sl_op_find(const char *domain, const char *name, int opset) {
    domain = canonical(domain);
    if (!domain[0] && opset > SL_NEWEST_OPSET) { /* its meaning there may be one we do not know */
        return NULL;
    }
    const sl_op *found = NULL;
    for (const sl_op_family *const *family = sl_op_families; *family; family++) {
        for (const sl_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++) {
            if (op->name[0] == name[0] && strcmp(op->name, name) == 0 && op->since <= opset &&
                strcmp(canonical(op->domain), domain) == 0 &&
                (!found || op->since > found->since)) {
                found = op;
            }
        }
    }
    return found;
}
