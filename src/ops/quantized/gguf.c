/* DequantizePacked: GGUF's blocks, each a few scales and the codes of 32 to 256 elements. */
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "base/walk.h"
#include "ops/operands.h"
#include "ops/support.h"

enum {
    LARGEST_BLOCK = 256 /* elements */
};

static float half_at(const uint8_t *bytes) {
    uint16_t half = 0;
    float value = 0;
    memcpy(&half, bytes, sizeof half);
    sl_widen_halves(&value, &half, SL_FLOAT16, 1);
    return value;
}

/* Code `i` of `bits` bits. Each `span` bytes hold that many codes in their lowest bits, the next
 * ones in the bits above, and so on. With a span of 1 that is plain packing. */
static inline int code(const uint8_t *bytes, int bits, int span, int i) {
    int planes = 8 / bits;
    int byte = i / (span * planes) * span + i % span;
    return bytes[byte] >> (i / span % planes * bits) & ((1 << bits) - 1);
}

static inline float signed_byte(uint8_t byte) {
    return (float)((byte ^ 0x80) - 0x80);
}

static float uneven_level(int index) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    return levels[index];
}

/* Twice a float4. Neither zero has a sign. */
static float doubled_float4(int index) {
    return 2 * sl_widen_tiny_float((uint8_t)index, SL_FLOAT4_E2M1) + 0.0F;
}

/* A block, with the one or two float16 numbers that scale all of it. */
typedef struct block {
    const uint8_t *bytes;
    float d, m;
} block;

/* Each of these gives element `i`. */

static float q4_0(const block *b, int i) {
    return b->d * (float)(code(b->bytes + 2, 4, 16, i) - 8);
}

static float q4_1(const block *b, int i) {
    return b->d * (float)code(b->bytes + 4, 4, 16, i) + b->m;
}

static int five_bits(const uint8_t *bytes, int i) {
    return code(bytes, 1, 1, i) << 4 | code(bytes + 4, 4, 16, i);
}

static float q5_0(const block *b, int i) {
    return b->d * (float)(five_bits(b->bytes + 2, i) - 16);
}

static float q5_1(const block *b, int i) {
    return b->d * (float)five_bits(b->bytes + 4, i) + b->m;
}

static float q8_0(const block *b, int i) {
    return b->d * signed_byte(b->bytes[2 + i]);
}

static float q8_1(const block *b, int i) {
    return b->d * signed_byte(b->bytes[4 + i]);
}

static float q2_k(const block *b, int i) {
    int scales = b->bytes[i / 16];
    return b->d * (float)(scales & 15) * (float)code(b->bytes + 16, 2, 32, i) -
           b->m * (float)(scales >> 4);
}

static float q3_k(const block *b, int i) {
    int scale = code(b->bytes + 104, 2, 4, i / 16) << 4 | code(b->bytes + 96, 4, 8, i / 16);
    int level = code(b->bytes, 1, 32, i) << 2 | code(b->bytes + 32, 2, 32, i);
    return b->d * (float)(scale - 32) * (float)(level - 4);
}

/* Twelve bytes hold a scale and a minimum of 6 bits for each 32 elements. */
static float with_six_bit_scales(const block *b, int i, int level) {
    const uint8_t *at = b->bytes + 4 + i / 32 % 4;
    int scale = i < 128 ? at[0] & 63 : at[0] >> 6 << 4 | (at[8] & 15);
    int least = i < 128 ? at[4] & 63 : at[4] >> 6 << 4 | at[8] >> 4;
    return b->d * (float)scale * (float)level - b->m * (float)least;
}

static float q4_k(const block *b, int i) {
    return with_six_bit_scales(b, i, code(b->bytes + 16, 4, 32, i));
}

static float q5_k(const block *b, int i) {
    return with_six_bit_scales(b, i,
                               code(b->bytes + 16, 1, 32, i) << 4 | code(b->bytes + 48, 4, 32, i));
}

static float q6_k(const block *b, int i) {
    int level = code(b->bytes + 128, 2, 32, i) << 4 | code(b->bytes, 4, 64, i);
    return b->d * signed_byte(b->bytes[192 + i / 16]) * (float)(level - 32);
}

static float q8_k(const block *b, int i) {
    float scale = 0;
    memcpy(&scale, b->bytes, sizeof scale);
    return scale * signed_byte(b->bytes[4 + i]);
}

static float iq4_nl(const block *b, int i) {
    return b->d * uneven_level(code(b->bytes + 2, 4, 16, i));
}

static float iq4_xs(const block *b, int i) {
    int scale = code(b->bytes + 2, 2, 1, i / 32) << 4 | code(b->bytes + 4, 4, 1, i / 32);
    return b->d * (float)(scale - 32) * uneven_level(code(b->bytes + 8, 4, 16, i));
}

/* A byte is a fraction of 256 whose ternary digits are codes, in spans of 32, 16 and 4 bytes. */
static float tq1_0(const block *b, int i) {
    static const int powers[] = {1, 3, 9, 27, 81};
    int start = i < 160 ? 0 : i < 240 ? 32 : 48;
    int span = i < 160 ? 32 : i < 240 ? 16 : 4;
    int place = i - 5 * start;
    int rest = b->bytes[start + place % span] * powers[place / span] & 255;
    return b->d * (float)((rest * 3 >> 8) - 1);
}

static float tq2_0(const block *b, int i) {
    return b->d * (float)(code(b->bytes, 2, 32, i) - 1);
}

static float mxfp4(const block *b, int i) {
    return ldexpf(1, b->bytes[0] - 128) * doubled_float4(code(b->bytes + 1, 4, 16, i));
}

/* The scale is a float8_e4m3fn without its sign, whose NaN counts as 0 unless the sign is set. */
static float nvfp4(const block *b, int i) {
    uint8_t byte = b->bytes[i / 16];
    float scale = byte == 0x7f   ? 0
                  : byte == 0xff ? 480
                                 : sl_widen_tiny_float(byte & 0x7f, SL_FLOAT8_E4M3FN);
    return scale / 2 * doubled_float4(code(b->bytes + 4, 4, 8, i));
}

static float q1_0(const block *b, int i) {
    return code(b->bytes + 2, 1, 1, i) ? b->d : -b->d;
}

static float q2_0(const block *b, int i) {
    return b->d * (float)(code(b->bytes + 2, 2, 1, i) - 1);
}

typedef struct format {
    const char *name;
    float (*element)(const block *b, int i);
    int elements, bytes;
    int d_at, m_at; /* 0 also where there is no such number */
} format;

#define FORMAT(name, ...) \
    { "gguf:" #name, name, __VA_ARGS__ }

static const format formats[] = {
    FORMAT(q4_0, 32, 18, 0, 0),    FORMAT(q4_1, 32, 20, 0, 2),     FORMAT(q5_0, 32, 22, 0, 0),
    FORMAT(q5_1, 32, 24, 0, 2),    FORMAT(q8_0, 32, 34, 0, 0),     FORMAT(q8_1, 32, 36, 0, 0),
    FORMAT(q2_k, 256, 84, 80, 82), FORMAT(q3_k, 256, 110, 108, 0), FORMAT(q4_k, 256, 144, 0, 2),
    FORMAT(q5_k, 256, 176, 0, 2),  FORMAT(q6_k, 256, 210, 208, 0), FORMAT(q8_k, 256, 292, 0, 0),
    FORMAT(iq4_nl, 32, 18, 0, 0),  FORMAT(iq4_xs, 256, 136, 0, 0), FORMAT(tq1_0, 256, 54, 52, 0),
    FORMAT(tq2_0, 256, 66, 64, 0), FORMAT(mxfp4, 32, 17, 0, 0),    FORMAT(nvfp4, 64, 36, 0, 0),
    FORMAT(q1_0, 128, 18, 0, 0),   FORMAT(q2_0, 64, 18, 0, 0),
};

typedef struct gguf_params {
    const format *format;
    sl_tensor output;
} gguf_params;

static sl_status gguf_parse(sl_attributes *attributes, void *params) {
    gguf_params *gguf = params;
    const sl_attribute *name = sl_attribute_find(attributes, "format", SL_ATTRIBUTE_STRING);
    const sl_attribute *shape = sl_attribute_find(attributes, "shape", SL_ATTRIBUTE_INTS);
    sl_dtype dtype = SL_DTYPE_NONE;
    SL_TRY(sl_parse_dtype(attributes, "output_dtype", &dtype));
    if (!name || !shape || shape->count == 0 || (dtype && !sl_dtype_is_float(dtype))) {
        return sl_fail(
            SL_CODE_FORMAT,
            "it needs a \"format\", a \"shape\" with an axis, and a float as its \"output_dtype\"");
    }
    for (size_t i = 0; i < SL_COUNT_OF(formats); i++) {
        gguf->format = strcmp(formats[i].name, name->string) == 0 ? &formats[i] : gguf->format;
    }
    if (!gguf->format) {
        return sl_fail(SL_CODE_UNSUPPORTED, "format \"%.40s\" is not supported", name->string);
    }
    SL_TRY(sl_require_rank((int64_t)shape->count));
    return sl_tensor_make(dtype ? dtype : SL_FLOAT32, (int)shape->count, shape->integers,
                          &gguf->output);
}

static sl_dtype gguf_type(const sl_call *call, size_t output) {
    (void)output;
    return ((const gguf_params *)call->params)->output.dtype;
}

static sl_status gguf_infer(sl_call *call) {
    const gguf_params *params = call->params;
    const format *kind = params->format;
    const sl_tensor *x = call->inputs[0];
    const sl_tensor *y = &params->output;
    if (x->dtype != SL_UINT8 || x->rank != 1 || y->dims[y->rank - 1] % kind->elements != 0 ||
        x->dims[0] != sl_tensor_count(y) / kind->elements * kind->bytes) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "%s is not %s in uint8 blocks of %d bytes, each %d elements of a row",
                       sl_tensor_text(x).text, sl_tensor_text(y).text, kind->bytes, kind->elements);
    }
    *call->outputs[0] = *y;
    return SL_OK;
}

static sl_status gguf_prepare(sl_call *call, sl_work *work) {
    int last = call->outputs[0]->rank - 1;
    work->cost = 8 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, 1U << last);
    sl_work_divide(work, last, ((const gguf_params *)call->params)->format->elements);
    return SL_OK;
}

static void gguf_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    (void)input;
    const format *kind = ((const gguf_params *)call->params)->format;
    const sl_tensor *y = call->outputs[0];
    int64_t first = sl_region_offset(region, y);
    int64_t last = first;
    for (int axis = 0; axis < y->rank; axis++) {
        last += (region->count[axis] - 1) * y->strides[axis];
    }
    needed->start[0] = first / kind->elements * kind->bytes;
    needed->count[0] = (last / kind->elements + 1) * kind->bytes - needed->start[0];
}

static sl_status gguf_run(const sl_job *job) {
    const format *kind = ((const gguf_params *)job->call->params)->format;
    const sl_tensor *y = job->call->outputs[0];
    float values[LARGEST_BLOCK];
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, &y, 1); more; more = sl_walk_next(&walk)) {
        for (int64_t at = walk.offset[0]; at < walk.offset[0] + walk.length; at += kind->elements) {
            const uint8_t *bytes =
                (const uint8_t *)job->inputs[0] + at / kind->elements * kind->bytes;
            block b = {bytes, half_at(bytes + kind->d_at), half_at(bytes + kind->m_at)};
            for (int i = 0; i < kind->elements; i++) {
                values[i] = kind->element(&b, i);
            }
            sl_convert((char *)job->outputs[0] + (size_t)at * sl_dtype_bytes(y->dtype), y->dtype, 1,
                       values, SL_FLOAT32, 1, (size_t)kind->elements);
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "DequantizePacked",
    .since = 29,
    .min_inputs = 1,
    .max_inputs = 1,
    .params_size = sizeof(gguf_params),
    .parse = gguf_parse,
    .type = gguf_type,
    .infer = gguf_infer,
    .prepare = gguf_prepare,
    .footprint = gguf_footprint,
    .run = gguf_run,
}};

SL_OP_FAMILY(gguf, rows);
