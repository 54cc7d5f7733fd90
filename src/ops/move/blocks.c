/* DepthToSpace and SpaceToDepth, which trade square blocks of pixels for channels. */
#include <inttypes.h>
#include <string.h>

#include "ops/gradient.h"
#include "ops/support.h"

typedef struct block_params {
    int64_t size;
    bool channel_major; /* CRD: the pixels of one channel's block are neighbours in depth */
} block_params;

static sl_status block_parse(sl_attributes *attributes, void *params) {
    static const char *const modes[] = {"DCR", "CRD", NULL};
    block_params *block = params;
    block->size = sl_attribute_int(attributes, "blocksize", 0);
    block->channel_major = sl_attribute_choice(attributes, "mode", modes);
    if (block->size < 1 || block->size > SL_MAX_ELEMENTS / block->size) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"blocksize\" must be given, from 1 to 2^20");
    }
    return SL_OK;
}

static int64_t block_size(const sl_call *call) {
    return ((const block_params *)call->params)->size;
}

static bool makes_space(const sl_call *call) {
    return *(const bool *)call->op->data;
}

static sl_status block_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    int64_t size = block_size(call);
    bool fits = x->rank == 4;
    *y = *x;
    for (int axis = 1; fits && axis < 4; axis++) {
        int64_t factor = axis == 1 ? size * size : size;
        if (makes_space(call) == (axis == 1)) {
            fits = x->dims[axis] % factor == 0;
            y->dims[axis] /= factor;
        } else {
            fits = sl_checked_multiply(x->dims[axis], factor, &y->dims[axis]);
        }
    }
    if (!fits) {
        return sl_fail(SL_CODE_ARGUMENT, "%s is not an image made of blocks of size %" PRId64,
                       sl_tensor_text(x).text, size);
    }
    return SL_OK;
}

static sl_status block_prepare(sl_call *call, sl_work *work) {
    int64_t grain = makes_space(call) ? block_size(call) : 1;
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 2, grain);
    sl_work_divide(work, 3, grain);
    return SL_OK;
}

static void block_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed) {
    (void)input;
    int64_t size = block_size(call);
    needed->start[0] = region->start[0];
    needed->count[0] = region->count[0];
    for (int axis = 2; axis < 4; axis++) {
        int64_t start = region->start[axis];
        int64_t end = start + region->count[axis];
        needed->start[axis] = makes_space(call) ? start / size : start * size;
        needed->count[axis] =
            (makes_space(call) ? sl_divide_up(end, size) : end * size) - needed->start[axis];
    }
}

/* Both sides are seen as [batch, channel, block row, block column, row, column]. */
static sl_status block_run(const sl_job *job) {
    const sl_call *call = job->call;
    const block_params *params = call->params;
    bool to_space = makes_space(call);
    const sl_tensor *space = to_space ? call->outputs[0] : call->inputs[0];
    const sl_tensor *depth = to_space ? call->inputs[0] : call->outputs[0];
    int64_t size = params->size;
    int64_t channels = space->dims[1];
    const int64_t *s = space->strides;
    const int64_t *d = depth->strides;
    int64_t channel = params->channel_major ? size * size * d[1] : d[1];
    int64_t column = params->channel_major ? d[1] : channels * d[1];
    sl_tensor spread = {
        .dtype = space->dtype,
        .rank = 6,
        .dims = {space->dims[0], channels, depth->dims[2], depth->dims[3], size, size},
        .strides = {s[0], s[1], size * s[2], size * s[3], s[2], s[3]}};
    sl_tensor stacked = spread;
    memcpy(stacked.strides, (int64_t[]){d[0], channel, d[2], d[3], size * column, column},
           6 * sizeof(int64_t));

    sl_region blocks = job->region;
    if (to_space) {
        block_footprint(call, 0, &job->region, &blocks);
    }
    blocks.count[1] = channels;
    blocks.start[4] = blocks.start[5] = 0;
    blocks.count[4] = blocks.count[5] = size;
    sl_copy_region(call->kernels, &blocks, to_space ? &spread : &stacked, job->outputs[0],
                   to_space ? &stacked : &spread, job->inputs[0]);
    return SL_OK;
}

static void block_gradient(sl_backward *b) {
    const block_params *params = b->call->params;
    sl_give(b, 0,
            SL_ISSUE_WITH(b, makes_space(b->call) ? "SpaceToDepth" : "DepthToSpace",
                          SL_REFS(sl_seed(b, 0)),
                          SL_SPECS(sl_int_spec("blocksize", params->size),
                                   sl_string_spec("mode", params->channel_major ? "CRD" : "DCR"))));
}

#define BLOCKS(op_name, to_space)                                                               \
    .name = (op_name), .since = 1, .min_inputs = 1, .max_inputs = 1,                            \
    .params_size = sizeof(block_params), .data = &(const bool){to_space}, .parse = block_parse, \
    .infer = block_infer, .layout = sl_layout_any, .arrange = sl_arrange_like_input,            \
    .prepare = block_prepare, .footprint = block_footprint, .run = block_run,                   \
    .gradient = block_gradient

static const sl_op rows[] = {{BLOCKS("DepthToSpace", true)}, {BLOCKS("SpaceToDepth", false)}};

SL_OP_FAMILY(blocks, rows);
