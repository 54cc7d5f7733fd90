/* ai.onnx.ml's LabelEncoder, on numbers. Of equal keys the last wins, and NaN equals NaN. */
#include <stdio.h>
#include <string.h>

#include "base/walk.h"
#include "ops/reduce/ranking.h"
#include "ops/shapes.h"

typedef struct list {
    sl_dtype dtype;
    int64_t count;
    const void *items;
} list;

typedef struct label_params {
    list keys, values;
    sl_element otherwise;
} label_params;

static const sl_attribute *find_form(sl_attributes *attributes, const char *role, const char *form,
                                     sl_attribute_kind kind) {
    char name[32];
    (void)snprintf(name, sizeof name, "%s_%s", role, form);
    return sl_attribute_find(attributes, name, kind);
}

static sl_status read_tensor(const sl_attribute *attribute, list *read) {
    const sl_constant *constant = attribute->tensor;
    if (!constant->data || sl_dtype_bytes(constant->tensor.dtype) == 0) {
        return sl_fail(SL_CODE_UNSUPPORTED, "attribute \"%s\" must be at most 16 KiB of numbers",
                       attribute->name);
    }
    *read = (list){constant->tensor.dtype, sl_tensor_count(&constant->tensor), constant->data};
    return SL_OK;
}

static sl_status read_list(sl_attributes *attributes, const char *role, list *read) {
    const sl_attribute *integers = find_form(attributes, role, "int64s", SL_ATTRIBUTE_INTS);
    const sl_attribute *reals = find_form(attributes, role, "floats", SL_ATTRIBUTE_FLOATS);
    const sl_attribute *tensor = find_form(attributes, role, "tensor", SL_ATTRIBUTE_TENSOR);
    if ((integers != NULL) + (reals != NULL) + (tensor != NULL) != 1) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the %s must be one list of numbers", role);
    }
    if (tensor) {
        return read_tensor(tensor, read);
    }
    *read = reals ? (list){SL_FLOAT32, (int64_t)reals->count, reals->reals}
                  : (list){SL_INT64, (int64_t)integers->count, integers->integers};
    return SL_OK;
}

static sl_status read_default(sl_attributes *attributes, label_params *labels) {
    int64_t integer = sl_attribute_int(attributes, "default_int64", -1);
    float real = sl_attribute_float(attributes, "default_float", -0.0F);
    (void)sl_attribute_find(attributes, "default_string", SL_ATTRIBUTE_STRING); /* for strings */
    const sl_attribute *tensor = find_form(attributes, "default", "tensor", SL_ATTRIBUTE_TENSOR);
    list given = sl_dtype_is_float(labels->values.dtype) ? (list){SL_FLOAT32, 1, &real}
                                                         : (list){SL_INT64, 1, &integer};
    SL_TRY(tensor ? read_tensor(tensor, &given) : SL_OK);
    if (given.count != 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"default_tensor\" must have one element");
    }
    sl_convert(&labels->otherwise, labels->values.dtype, 1, given.items, given.dtype, 1, 1);
    return SL_OK;
}

static sl_status label_parse(sl_attributes *attributes, void *params) {
    label_params *labels = params;
    SL_TRY(read_list(attributes, "keys", &labels->keys));
    SL_TRY(read_list(attributes, "values", &labels->values));
    if (labels->keys.count != labels->values.count) {
        return sl_fail(SL_CODE_FORMAT, "there must be as many keys as values");
    }
    return read_default(attributes, labels);
}

static sl_dtype label_type(const sl_call *call, size_t output) {
    (void)output;
    return ((const label_params *)call->params)->values.dtype;
}

static sl_status label_infer(sl_call *call) {
    sl_tensor wanted = *call->inputs[0];
    wanted.dtype = ((const label_params *)call->params)->keys.dtype;
    SL_TRY(sl_require_shape(call, 0, "the input", &wanted));
    return sl_tensor_make(label_type(call, 0), wanted.rank, wanted.dims, call->outputs[0]);
}

static sl_status label_prepare(sl_call *call, sl_work *work) {
    int64_t count = ((const label_params *)call->params)->keys.count;
    work->cost *= 12 + (double)count;
    work->scratch_bytes = (size_t)count * sizeof(uint64_t);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static uint64_t key_at(const void *data, sl_dtype dtype, int64_t index) {
    sl_number number;
    sl_numbers_load(&number, sl_dtype_is_float(dtype), data, dtype, index, 1, 1);
    return sl_rank_key(number, sl_dtype_is_float(dtype), sl_dtype_is_signed(dtype));
}

static sl_status label_run(const sl_job *job) {
    const label_params *params = job->call->params;
    const sl_tensor *y = job->call->outputs[0];
    int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
    uint64_t *keys = job->scratch;
    for (int64_t k = 0; k < params->keys.count; k++) {
        keys[k] = key_at(params->keys.items, params->keys.dtype, k);
    }
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, &y, 1); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t at = walk.offset[0] + i * walk.step[0];
            uint64_t key = key_at(job->inputs[0], params->keys.dtype, at);
            int64_t k = params->keys.count - 1;
            while (k >= 0 && keys[k] != key) {
                k--;
            }
            const void *value = k < 0 ? (const char *)&params->otherwise
                                      : (const char *)params->values.items + k * size;
            memcpy((char *)job->outputs[0] + at * size, value, (size_t)size);
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "LabelEncoder",
    .domain = "ai.onnx.ml",
    .since = 2,
    .min_inputs = 1,
    .max_inputs = 1,
    .params_size = sizeof(label_params),
    .parse = label_parse,
    .type = label_type,
    .infer = label_infer,
    .prepare = label_prepare,
    .footprint = sl_footprint_pointwise,
    .run = label_run,
}};

SL_OP_FAMILY(labels, rows);
