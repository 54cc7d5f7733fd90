/* ONNX Runtime's GatherBlockQuantized. This row serves tables in memory; compiling turns a node
 * whose table is a weight into a plain Gather. */
#include "ops/move/gather.h"
#include "ops/support.h"

enum {
    DATA,
    INDICES,
    SCALES,
    ZERO_POINTS
};

typedef struct blocks_params {
    int64_t gather_axis, quantize_axis, block, bits;
} blocks_params;

typedef struct blocks_state {
    sl_tensor table;
    sl_gather_state gather;
} blocks_state;

static sl_status blocks_parse(sl_attributes *attributes, void *params) {
    blocks_params *blocks = params;
    blocks->gather_axis = sl_attribute_int(attributes, "gather_axis", 0);
    blocks->quantize_axis = sl_attribute_int(attributes, "quantize_axis", 1);
    blocks->block = sl_attribute_int(attributes, "block_size", 128);
    blocks->bits = sl_attribute_int(attributes, "bits", 4);
    if (blocks->block < 0 || (blocks->bits != 2 && blocks->bits != 4 && blocks->bits != 8)) {
        return sl_fail(SL_CODE_FORMAT,
                       "\"block_size\" cannot be negative, and \"bits\" must be 2, 4 or 8");
    }
    return SL_OK;
}

/* Bytes that each hold several levels along the last axis are just what ONNX's files hold for the
 * narrow types. */
static sl_status unpack(const sl_constant *bytes, int64_t bits, sl_file *memory,
                        sl_constant *levels) {
    *levels = *bytes;
    if (bits == 8) {
        return SL_OK;
    }
    if (bytes->data) {
        sl_file_wrap(memory, "a table", bytes->data, sl_tensor_bytes(&bytes->tensor));
        *levels = (sl_constant){.tensor = bytes->tensor, .file = memory};
    }
    sl_tensor *tensor = &levels->tensor;
    levels->stored = bits == 4 ? SL_UINT4 : SL_UINT2;
    tensor->dims[tensor->rank - 1] *= 8 / bits;
    return sl_tensor_make(levels->stored, tensor->rank, tensor->dims, tensor);
}

static sl_status check_types(const sl_constant *data, const sl_constant *scales,
                             const sl_constant *zeros) {
    sl_dtype dtype = data->tensor.dtype;
    bool is_float = sl_dtype_is_tiny_float(dtype) && dtype != SL_FLOAT8_E8M0;
    if (!(is_float || dtype == SL_UINT8 || dtype == SL_UINT4 || dtype == SL_INT4) ||
        !(scales->tensor.dtype == SL_FLOAT32 || sl_dtype_is_half(scales->tensor.dtype))) {
        return sl_fail(SL_CODE_UNSUPPORTED, "%s data with %s scales is not supported",
                       sl_dtype_name(dtype), sl_dtype_name(scales->tensor.dtype));
    }
    if (zeros && (is_float || zeros->tensor.dtype != dtype)) {
        return sl_fail(SL_CODE_ARGUMENT, "%s data cannot have %s zero points", sl_dtype_name(dtype),
                       sl_dtype_name(zeros->tensor.dtype));
    }
    return SL_OK;
}

static sl_status check_shape(const char *what, const sl_tensor *given, const sl_tensor *wanted) {
    if (!sl_tensor_same_dims(given, wanted)) {
        sl_tensor needed = *wanted;
        needed.dtype = given->dtype;
        return sl_fail(given->rank == wanted->rank && sl_tensor_broadcasts_to(given, wanted)
                           ? SL_CODE_UNSUPPORTED
                           : SL_CODE_ARGUMENT,
                       "the %s are %s; the data needs %s", what, sl_tensor_text(given).text,
                       sl_tensor_text(&needed).text);
    }
    return SL_OK;
}

sl_status sl_block_table_make(const void *params, const sl_constant *data,
                              const sl_constant *scales, const sl_constant *zeros,
                              sl_block_table *table) {
    const blocks_params *blocks = params;
    int axis = 0;
    SL_TRY(check_types(data, scales, zeros));
    SL_TRY(sl_resolve_axis(blocks->quantize_axis, data->tensor.rank, &axis));
    bool is_bytes = data->tensor.dtype == SL_UINT8;
    int64_t bits = is_bytes ? blocks->bits : 8;
    if (bits < 8 && axis != data->tensor.rank - 1) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "packed uint8 data must have its blocks along the last axis");
    }
    *table =
        (sl_block_table){.axis = blocks->gather_axis, .middle = (uint8_t)(is_bytes << (bits - 1))};
    SL_TRY(unpack(data, bits, &table->memories[0], &table->levels));
    table->tensor = table->levels.tensor;
    table->tensor.dtype = scales->tensor.dtype;
    sl_tensor_set_dense(&table->tensor);

    int64_t count = sl_tensor_count(&table->tensor);
    int64_t block = blocks->block ? blocks->block : sl_max(table->tensor.dims[axis], 1);
    sl_tensor wanted = table->tensor;
    wanted.dims[axis] = sl_divide_up(wanted.dims[axis], block);
    bool has_one_scale = sl_dtype_is_tiny_float(data->tensor.dtype) && wanted.dims[axis] == 1 &&
                         sl_tensor_count(&scales->tensor) == 1;
    SL_TRY(has_one_scale ? SL_OK : check_shape("scales", &scales->tensor, &wanted));
    table->zeros = (sl_constant){.tensor.dtype = SL_UINT8, .data = &table->middle};
    if (zeros) {
        wanted.dims[axis] = sl_divide_up(wanted.dims[axis], 8 / bits);
        SL_TRY(check_shape("zero points", &zeros->tensor, &wanted));
        SL_TRY(unpack(zeros, bits, &table->memories[1], &table->zeros));
    }
    table->how = (sl_weight_derivation){
        &table->levels,
        2,
        {{SL_CHANGE_SUBTRACT, zeros
                                  ? sl_spread_in_blocks(&table->zeros, &table->tensor, axis, block)
                                  : sl_spread_along(&table->zeros, count)},
         {SL_CHANGE_MULTIPLY, has_one_scale
                                  ? sl_spread_along(scales, count)
                                  : sl_spread_in_blocks(scales, &table->tensor, axis, block)}}};
    return SL_OK;
}

/* `contents` may be NULL if only the shapes are wanted. */
static sl_status make_table(const sl_call *call, const void *const *contents,
                            sl_constant operands[ZERO_POINTS + 1], sl_block_table *table) {
    for (size_t i = 0; i <= ZERO_POINTS && sl_input_of(call, i); i++) {
        operands[i] = (sl_constant){.tensor = *call->inputs[i],
                                    .data = contents ? contents[i] : NULL,
                                    .stored = call->inputs[i]->dtype};
    }
    return sl_block_table_make(call->params, &operands[DATA], &operands[SCALES],
                               sl_input_of(call, ZERO_POINTS) ? &operands[ZERO_POINTS] : NULL,
                               table);
}

static sl_call as_gather(const sl_call *call, const sl_tensor *inputs[2]) {
    blocks_state *state = call->state;
    inputs[DATA] = &state->table;
    inputs[INDICES] = call->inputs[INDICES];
    return (sl_call){.op = sl_op_gather,
                     .params = &((const blocks_params *)call->params)->gather_axis,
                     .state = &state->gather,
                     .input_count = 2,
                     .output_count = 1,
                     .inputs = inputs,
                     .outputs = call->outputs};
}

static sl_dtype blocks_type(const sl_call *call, size_t output) {
    (void)output;
    return sl_input_type(call, SCALES);
}

static sl_status blocks_infer(sl_call *call) {
    sl_constant operands[ZERO_POINTS + 1] = {0};
    sl_block_table table;
    SL_TRY(make_table(call, NULL, operands, &table));
    ((blocks_state *)call->state)->table = table.tensor;
    const sl_tensor *inputs[2];
    sl_call gather = as_gather(call, inputs);
    return sl_op_gather->infer(&gather);
}

static void blocks_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    if (input == INDICES) {
        const sl_tensor *inputs[2];
        sl_call gather = as_gather(call, inputs);
        sl_op_gather->footprint(&gather, input, region, needed);
    }
}

static sl_status blocks_prepare(sl_call *call, sl_work *work) {
    return sl_op_gather->prepare(call, work);
}

static sl_status blocks_run(const sl_job *job) {
    sl_constant operands[ZERO_POINTS + 1] = {0};
    sl_block_table table;
    SL_TRY(make_table(job->call, job->inputs, operands, &table));
    sl_constant values = {
        .tensor = table.tensor, .stored = table.tensor.dtype, .derivation = &table.how};
    const sl_tensor *inputs[2];
    sl_call gather = as_gather(job->call, inputs);
    sl_job picking = *job;
    picking.call = &gather;
    picking.stored = &values;
    picking.stored_offset = 0;
    return sl_op_gather->run(&picking);
}

static const sl_op rows[] = {{
    .name = "GatherBlockQuantized",
    .domain = "com.microsoft",
    .since = 1,
    .min_inputs = 3,
    .max_inputs = 4,
    .params_size = sizeof(blocks_params),
    .state_size = sizeof(blocks_state),
    .parse = blocks_parse,
    .type = blocks_type,
    .infer = blocks_infer,
    .prepare = blocks_prepare,
    .footprint = blocks_footprint,
    .run = blocks_run,
}};

SL_OP_FAMILY(gather_blocks, rows);

const sl_op *const sl_op_gather_blocks = rows;
