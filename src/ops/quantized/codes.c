/* Pack and Unpack: small codes along one axis, to and from a stream of bits. */
#include "base/walk.h"
#include "ops/operands.h"
#include "ops/support.h"

/* A group of codes is the digits of one number, which takes `width` bits of the stream. */
typedef struct codes_params {
    int64_t axis;
    int64_t group, width;
    uint64_t radix, limit; /* the radix to the power of `group` */
    sl_dtype words;        /* what Pack gives */
} codes_params;

static sl_status unpack_parse(sl_attributes *attributes, void *params) {
    codes_params *codes = params;
    bool has_bits = sl_attribute_find(attributes, "bits", SL_ATTRIBUTE_INT);
    bool has_groups = sl_attribute_find(attributes, "radix", SL_ATTRIBUTE_INT) ||
                      sl_attribute_find(attributes, "group_size", SL_ATTRIBUTE_INT);
    int64_t bits = sl_attribute_int(attributes, "bits", 0);
    int64_t radix = sl_attribute_int(attributes, "radix", bits >= 1 && bits <= 8 ? 1 << bits : 0);
    codes->group = sl_attribute_int(attributes, "group_size", has_bits);
    codes->axis = sl_attribute_int(attributes, "axis", -1);
    bool fits = has_bits != has_groups && radix >= 2 && radix <= 256 && codes->group >= 1;
    int64_t limit = 1;
    for (int64_t i = 0; fits && i < codes->group; i++) {
        fits = sl_checked_multiply(limit, radix, &limit);
    }
    if (!fits) {
        return sl_fail(SL_CODE_FORMAT,
                       "it needs either \"bits\" from 1 to 8, or a \"radix\" from 2 to 256 and a "
                       "\"group_size\" whose groups fit in 63 bits");
    }
    codes->radix = (uint64_t)radix;
    codes->limit = (uint64_t)limit;
    codes->width = 64 - __builtin_clzll(codes->limit - 1);
    return SL_OK;
}

static sl_status pack_parse(sl_attributes *attributes, void *params) {
    int64_t words = sl_attribute_int(attributes, "output_type", SL_UINT8);
    if (words != SL_UINT8 && words != SL_UINT32) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"output_type\" must be uint8 or uint32");
    }
    ((codes_params *)params)->words = (sl_dtype)words;
    return unpack_parse(attributes, params);
}

static sl_dtype codes_type(const sl_call *call, size_t output) {
    (void)output;
    sl_dtype words = ((const codes_params *)call->params)->words;
    return words ? words : SL_UINT8;
}

static int64_t word_count(const codes_params *params, int64_t codes, sl_dtype words) {
    return sl_divide_up(sl_divide_up(codes, params->group) * params->width,
                        (int64_t)(8 * sl_dtype_bytes(words)));
}

/* The state is the axis. */
static sl_status begin_output(sl_call *call, bool takes_words) {
    const sl_tensor *x = call->inputs[0];
    if (x->dtype != SL_UINT8 && !(takes_words && x->dtype == SL_UINT32)) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is %s; it must be uint8%s",
                       sl_tensor_text(x).text, takes_words ? " or uint32" : "");
    }
    *call->outputs[0] = *x;
    call->outputs[0]->dtype = codes_type(call, 0);
    return sl_resolve_axis(((const codes_params *)call->params)->axis, x->rank, call->state);
}

static sl_status pack_infer(sl_call *call) {
    SL_TRY(begin_output(call, false));
    int64_t *length = &call->outputs[0]->dims[*(const int *)call->state];
    *length = word_count(call->params, *length, call->outputs[0]->dtype);
    return SL_OK;
}

static sl_status unpack_infer(sl_call *call) {
    SL_TRY(begin_output(call, true));
    SL_TRY(sl_require_scalar(call, 1, SL_INT64));
    const sl_tensor *x = call->inputs[0];
    int axis = *(const int *)call->state;
    int64_t count = *(const int64_t *)call->known[1];
    if (count < 0 || count > SL_MAX_ELEMENTS ||
        word_count(call->params, count, x->dtype) != x->dims[axis]) {
        return sl_fail(SL_CODE_ARGUMENT, "axis %d of %s is not the length of %" PRId64 " codes",
                       axis, sl_tensor_text(x).text, count);
    }
    call->outputs[0]->dims[axis] = count;
    return SL_OK;
}

static sl_status codes_prepare(sl_call *call, sl_work *work) {
    int64_t count = sl_max(sl_tensor_count(call->inputs[0]), sl_tensor_count(call->outputs[0]));
    work->cost = 8 * SL_COST_PER_ELEMENT * (double)count;
    work->may_refuse = true;
    sl_work_divide_outer(work, 1U << *(const int *)call->state);
    return SL_OK;
}

static void codes_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed) {
    for (int axis = 0; input == 0 && axis < call->inputs[0]->rank; axis++) {
        if (axis != *(const int *)call->state) {
            needed->start[axis] = region->start[axis];
            needed->count[axis] = region->count[axis];
        }
    }
}

/* One run along the axis, of each side. */
typedef struct line {
    const char *from;
    char *to;
    int64_t from_step, to_step; /* in bytes */
} line;

typedef sl_status line_function(const sl_call *call, int axis, line at);

/* Words are little-endian, so a stream of either kind is one of bytes. */
static inline int64_t byte_in(const sl_tensor *words, int64_t step, int64_t byte) {
    return words->dtype == SL_UINT8 ? byte * step : byte / 4 * step + byte % 4;
}

static sl_status pack_line(const sl_call *call, int axis, line at) {
    const codes_params *params = call->params;
    const sl_tensor *y = call->outputs[0];
    int64_t count = call->inputs[0]->dims[axis];
    for (int64_t byte = 0; byte < y->dims[axis] * (int64_t)sl_dtype_bytes(y->dtype); byte++) {
        at.to[byte_in(y, at.to_step, byte)] = 0;
    }
    for (int64_t first = 0, bit = 0; first < count; first += params->group) {
        uint64_t number = 0;
        for (int64_t i = sl_min(first + params->group, count) - 1; i >= first; i--) {
            uint8_t code = (uint8_t)at.from[i * at.from_step];
            if (code >= params->radix) {
                return sl_fail(SL_CODE_ARGUMENT, "code %d is not below the radix, %" PRIu64, code,
                               params->radix);
            }
            number = number * params->radix + code;
        }
        for (int64_t end = bit + params->width, taken = 0; bit < end; bit += taken) {
            taken = sl_min(8 - bit % 8, end - bit);
            ((uint8_t *)at.to)[byte_in(y, at.to_step, bit / 8)] |= (uint8_t)(number << bit % 8);
            number >>= taken;
        }
    }
    return SL_OK;
}

static sl_status unpack_line(const sl_call *call, int axis, line at) {
    const codes_params *params = call->params;
    int64_t count = call->outputs[0]->dims[axis];
    for (int64_t first = 0, bit = 0; first < count; first += params->group) {
        uint64_t number = 0;
        for (int64_t have = 0, taken = 0; have < params->width; have += taken, bit += taken) {
            taken = sl_min(8 - bit % 8, params->width - have);
            unsigned byte = (uint8_t)at.from[byte_in(call->inputs[0], at.from_step, bit / 8)];
            number |= (uint64_t)(byte >> bit % 8 & ((1U << taken) - 1)) << have;
        }
        if (number >= params->limit) {
            return sl_fail(SL_CODE_ARGUMENT, "%" PRIu64 " is too large to be a group of codes",
                           number);
        }
        for (int64_t i = first; i < sl_min(first + params->group, count); i++) {
            ((uint8_t *)at.to)[i * at.to_step] = (uint8_t)(number % params->radix);
            number /= params->radix;
        }
    }
    return SL_OK;
}

static sl_status codes_run(const sl_job *job) {
    const sl_call *call = job->call;
    int axis = *(const int *)call->state;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0]};
    int64_t to_size = (int64_t)sl_dtype_bytes(tensors[0]->dtype);
    int64_t from_size = (int64_t)sl_dtype_bytes(tensors[1]->dtype);
    line at = {.from_step = tensors[1]->strides[axis] * from_size,
               .to_step = tensors[0]->strides[axis] * to_size};
    sl_region starts = job->region;
    starts.count[axis] = 1;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &starts, tensors, 2); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            at.to = (char *)job->outputs[0] + (walk.offset[0] + i * walk.step[0]) * to_size;
            at.from =
                (const char *)job->inputs[0] + (walk.offset[1] + i * walk.step[1]) * from_size;
            SL_TRY((*(line_function *const *)call->op->data)(call, axis, at));
        }
    }
    return SL_OK;
}

#define CODES(op_name, inputs, function)                                                           \
    .name = (op_name), .since = 29, .min_inputs = (inputs), .max_inputs = (inputs),                \
    .params_size = sizeof(codes_params), .state_size = sizeof(int),                                \
    .data = &(line_function *const){function}, .type = codes_type, .layout = sl_layout_first_only, \
    .prepare = codes_prepare, .footprint = codes_footprint, .run = codes_run

static const sl_op rows[] = {
    {CODES("Pack", 1, pack_line), .parse = pack_parse, .infer = pack_infer},
    {CODES("Unpack", 2, unpack_line), .shape_inputs = 1 << 1, .parse = unpack_parse,
     .infer = unpack_infer},
};

SL_OP_FAMILY(codes, rows);
