/* The calls whose regions test_regions.c checks. */
#ifndef SL_TESTS_OPS_EXAMPLES_H
#define SL_TESTS_OPS_EXAMPLES_H

#include "ops/elementwise/program.h"
#include "ops/reduce/selection.h"
#include "ops/support.h"
#include "ops/transformer/attention.h"
#include "ops/transformer/transformer.h"

enum {
    MOST_INPUTS = 16,
    MOST_OUTPUTS = 4
};

typedef struct example {
    const char *name; /* of an operator, or NULL for the internal `op` with its `params` */

    /* Dimensions, after "i" for int64, "n" for int32, "c" for int8, "u" for uint8, "h" for float16,
     * "d" for float64 or "b" for bool. Values follow "=", or else are random. An input that is left
     * out is "-". */
    const char *inputs[MOST_INPUTS];
    sl_attribute attributes[8];
    size_t extra_outputs;
    bool fused; /* with a residual, a clamp and, if it has none, a bias */
    int opset;  /* 0 for the newest */
    const char *domain;
    const sl_op *op;
    const void *params;
} example;

#define INT(key, value) \
    { .name = (key), .kind = SL_ATTRIBUTE_INT, .integer = (value) }
#define REAL(key, value) \
    { .name = (key), .kind = SL_ATTRIBUTE_FLOAT, .real = (value) }
#define TEXT(key, value) \
    { .name = (key), .kind = SL_ATTRIBUTE_STRING, .string = (value) }
#define MAPPING(value) TEXT("coordinate_transformation_mode", value)
#define INTS(key, ...)                                                                    \
    {                                                                                     \
        .name = (key), .kind = SL_ATTRIBUTE_INTS,                                         \
        .count = SL_COUNT_OF(((int64_t[]){__VA_ARGS__})), .integers = (const int64_t[]) { \
            __VA_ARGS__                                                                   \
        }                                                                                 \
    }

static const sl_attention_params attention = {.scale = 0.3F, .keys_transposed = true};

static const sl_program program = {
    .input_count = 3,
    .length = 2,
    .formulas = {{SL_MULTIPLY, .a = 0, .b = 1}, {SL_ADD, .a = SL_PROGRAM_INPUTS, .b = 2}}};

/* clang-format off */
static const example examples[] = {
    {"MatMul", .inputs = {"2 37 50", "50 203"}, .fused = true},
    {"MatMul", .inputs = {"5 300", "300 210"}, .fused = true},
    {"MatMul", .inputs = {"700 20", "20 70"}},
    {"MatMul", .inputs = {"3 1 25 40", "4 40 70"}, .fused = true},
    {"MatMul", .inputs = {"40", "5 40 70"}, .fused = true},
    {"MatMul", .inputs = {"5 90 70", "70"}, .fused = true},
    {"MatMul", .inputs = {"70", "70"}, .fused = true},
    {"MatMul", .inputs = {"13 0", "0 70"}, .fused = true},
    {"Gemm", .inputs = {"31 60", "150 60", "150"}, {INT("transB", 1)}, .fused = true},
    {"Gemm", .inputs = {"60 31", "60 150", "31 1"}, {INT("transA", 1), REAL("beta", 2)},
     .fused = true},
    {"Gemm", .inputs = {"31 60", "60 150"}, {REAL("alpha", 0.5F)}, .fused = true},
    {"Gemm", .inputs = {"3 2 60 31", "60 150", "2 1 150"}, {INT("transA", 1)}, .fused = true},
    {"Conv", .inputs = {"2 24 9 13", "70 24 1 1"}, .fused = true},
    {"Conv", .inputs = {"1 24 19 27", "70 24 1 1", "70"}, {INTS("strides", 2, 3)}},
    {"Conv", .inputs = {"2 70 9 15", "70 1 3 3", "70"},
     {INT("group", 70), INTS("pads", 1, 2, 0, 1), INTS("strides", 1, 2)}, .fused = true},
    {"Conv", .inputs = {"1 3 29 31", "20 3 7 7"}, {INTS("pads", 3, 3, 3, 3), INTS("strides", 2, 2)},
     .fused = true},
    {"Conv", .inputs = {"1 32 5 7", "140 32 3 3"}, {INTS("pads", 1, 1, 1, 1)}},
    {"Conv", .inputs = {"2 70 10 13", "75 70 3 3"}, {INTS("pads", 1, 0, 2, 1)}, .fused = true},
    {"Conv", .inputs = {"2 32 12 13", "70 32 3 3"}, {INTS("pads", 6, 13, 6, 13), INTS("dilations", 6, 13)}, .fused = true},
    {"Conv", .inputs = {"2 12 11 14", "15 4 3 2", "15"},
     {INT("group", 3), INTS("dilations", 9, 12), INTS("pads", 9, 12, 9, 3)}, .fused = true},
    {"Conv", .inputs = {"1 8 100", "256 4 2"}, {INT("group", 2), INTS("strides", 5)}},
    {"Conv", .inputs = {"1 4 5 6 13", "9 4 2 3 3"}, {INTS("pads", 4, 0, 1, 1, 1, 9)}},
    {"Conv", .inputs = {"1 0 4 9", "80 0 3 3"}, {INT("group", 4)}, .fused = true},
    {"ConvTranspose", .inputs = {"2 24 9 13", "24 70 2 2"}, {INTS("strides", 2, 2)}, .fused = true},
    {"ConvTranspose", .inputs = {"1 32 3 4", "32 140 3 4", "140"},
     {INTS("strides", 2, 2), INTS("pads", 1, 1, 1, 1), INTS("output_padding", 1, 0)}},
    {"ConvTranspose", .inputs = {"2 12 7 8", "12 5 5 2", "15"},
     {INT("group", 3), INTS("strides", 2, 5), INTS("dilations", 3, 2)}, .fused = true},
    {"ConvTranspose", .inputs = {"1 70 9 11", "70 1 4 3"},
     {INT("group", 70), INTS("strides", 2, 1), INTS("pads", 1, 0, 1, 2)}, .fused = true},
    {"ConvTranspose", .inputs = {"1 8 40", "8 128 2"}, {INT("group", 2), INTS("strides", 5)}},
    {"ConvTranspose", .inputs = {"1 4 3 4 5", "4 9 2 3 3"},
     {INTS("strides", 2, 1, 3), INTS("dilations", 1, 7, 1)}},
    {"ConvTranspose", .inputs = {"1 0 4 9", "0 20 3 3"}, {INT("group", 4)}, .fused = true},
    {"Resize", .inputs = {"2 70 9 11", "-", "4 = 1 1 2 2"}},
    {"Resize", .inputs = {"i 2 3 29 31", "-", "4 = 1 2 0.6 1.3"}, {TEXT("nearest_mode", "ceil")}},
    {"Resize", .inputs = {"2 70 9 11", "-", "4 = 1 1 2 2"},
     {TEXT("mode", "linear"), MAPPING("align_corners")}},
    {"Resize", .inputs = {"1 5 40 50", "-", "-", "i 4 = 1 5 7 23"},
     {TEXT("mode", "cubic"), INT("antialias", 1)}},
    {"Resize", .inputs = {"1 3 4 5 600", "-", "5 = 1 1 2.5 1.5 0.1"}, {TEXT("mode", "cubic")}},
    {"Resize", .inputs = {"2 3 19 17", "4 = 1.3 0.2 -0.2 0.9", "-", "i 2 = 31 29"},
     {TEXT("mode", "linear"), MAPPING("tf_crop_and_resize"), INTS("axes", 2, 3)}},
    {"Upsample", .inputs = {"1 3 19 17", "4 = 1 1 3 1"}, {TEXT("mode", "linear")}},
    {"MaxPool", .inputs = {"1 9 14 16"}, {INTS("kernel_shape", 2, 2), INTS("strides", 2, 2)}},
    {"MaxPool", .inputs = {"2 70 13 15"},
     {INTS("kernel_shape", 3, 3), INTS("strides", 2, 2), INT("ceil_mode", 1)}, .extra_outputs = 1},
    {"AveragePool", .inputs = {"1 70 13 15"},
     {INTS("kernel_shape", 3, 4), INTS("pads", 1, 2, 2, 1), INT("count_include_pad", 1)}},
    {"GlobalAveragePool", .inputs = {"2 70 23 25"}},
    {"GlobalMaxPool", .inputs = {"3 140 7"}},
    {"LRN", .inputs = {"2 21 9 11"}, {INT("size", 4)}},
    {"LayerNormalization", .inputs = {"3 70 77", "77", "77"}, .extra_outputs = 2},
    {"LayerNormalization", .inputs = {"9 5 7 11", "9 1 7 1", "11"}, {INT("axis", 2)}},
    {"RMSNormalization", .inputs = {"40 77", "40 77"}},
    {"InstanceNormalization", .inputs = {"3 7 9 11", "7", "7"}},
    {"BatchNormalization", .inputs = {"2 70 9 11", "70", "70", "70", "70"}, {REAL("epsilon", 2)}},
    {.op = &sl_op_fused_attention, .params = &attention,
     .inputs = {"2 3 101 9", "1 3 9 37", "2 1 37 21", "2 1 101 37"}},
    {.op = &sl_op_fused_attention, .params = &attention,
     .inputs = {"101 9", "9 37", "37 21", "37"}},
    {"Attention", .inputs = {"2 6 53 9", "2 2 7 9", "2 2 7 5", "53 20", "2 2 13 9", "2 2 13 5"},
     {INT("is_causal", 1), INT("qk_matmul_output_mode", 3)}, .extra_outputs = 3},
    {"Attention", .inputs = {"2 53 36", "2 19 18", "2 19 10"},
     {INT("q_num_heads", 4), INT("kv_num_heads", 2), REAL("softcap", 2)}},
    {"Softmax", .inputs = {"5 70 77"}},
    {"Softmax", .inputs = {"5 70 77"}, {INT("axis", 1)}},
    {"Add", .inputs = {"3 70 9 11", "70 1 1"}},
    {"Div", .inputs = {"31 1 150", "9 1"}},
    {"Erf", .inputs = {"31 333"}},
    {"Sigmoid", .inputs = {"2 70 9 11"}},
    {"Attention", .inputs = {"2 2 53 9", "2 2 19 9", "2 2 19 5", "b 2 1 53 19"}},
    {"Softmax", .inputs = {"5 7 9 11"}, {INT("axis", 2)}, .opset = 11},
    {"Add", .inputs = {"i 3 7 9 70", "i 7 1 70"}},
    {"Sin", .inputs = {"3 7 9 70"}},
    {"Sum", .inputs = {"3 7 9 70", "9 1", "3 1 1 70"}},
    {"Mean", .inputs = {"3 7 9 70", "9 1", "3 1 1 70"}},
    {"Clip", .inputs = {"3 7 9 70", "= -0.5", "= 0.5"}},
    {"Dropout", .inputs = {"3 7 9 70"}, .extra_outputs = 1},
    {"Dropout", .inputs = {"3 7 9 70", "= 0.3", "b = 1"}, .extra_outputs = 1},
    {"Bernoulli", .inputs = {"3 7 9 70"}},
    {"RandomNormalLike", .inputs = {"3 7 9 70"}},
    {"RandomUniformLike", .inputs = {"i 3 7 900"}, {INT("dtype", SL_FLOAT16)}},
    {.op = &sl_op_program, .params = &program, .inputs = {"3 7 9 70", "7 1 1", "9 70"}},
    {.op = &sl_op_copy, .inputs = {"2 70 9 71"}},
    {"Less", .inputs = {"3 7 9 70", "7 1 70"}},
    {"Equal", .inputs = {"i 3 7 9 70", "i 9 1"}},
    {"Xor", .inputs = {"b 3 7 9 70", "b 3 1 9 70"}},
    {"IsNaN", .inputs = {"3 7 9 70"}},
    {"Where", .inputs = {"b 7 9 1", "3 7 9 70", "70"}},
    {"Cast", .inputs = {"i 3 7 9 70"}, {INT("to", SL_FLOAT32)}},
    {"CastLike", .inputs = {"3 7 9 70", "5"}},
    {"Concat", .inputs = {"2 30 9 11", "2 70 9 11", "2 0 9 11", "2 1 9 11"}, {INT("axis", 1)}},
    {"Concat", .inputs = {"2 3 9 70", "2 3 1 70", "2 3 14 70"}, {INT("axis", 2)}},
    {"Pad", .inputs = {"2 7 19 70", "i 8 = 0 1 5 -3 0 2 -4 9", "= 3"}},
    {"Pad", .inputs = {"2 7 19 70", "i 8 = 0 0 5 -3 0 20 4 9"}, {TEXT("mode", "reflect")}},
    {"Pad", .inputs = {"2 7 19 70", "i 8 = 0 1 5 -3 0 2 -4 9"}, {TEXT("mode", "edge")}},
    {"Pad", .inputs = {"2 7 19 70", "i 8 = 0 9 5 -3 0 2 4 9"}, {TEXT("mode", "wrap")}},
    {"Tile", .inputs = {"2 1 9 50", "i 4 = 2 3 4 3"}},
    {"Trilu", .inputs = {"3 2 70 90", "i = 2"}},
    {"Gather", .inputs = {"9 5 70", "i 4 7"}},
    {"Gather", .inputs = {"3 7 9 70", "i 11"}, {INT("axis", 2)}},
    {"GatherElements", .inputs = {"4 7 9 80", "i 3 11 9 70"}, {INT("axis", 1)}},
    {"GatherND", .inputs = {"5 7 9 70", "i 5 11 2"}, {INT("batch_dims", 1)}},
    {"ReduceSum", .inputs = {"3 7 19 70", "i 1 = 3"}},
    {"ReduceMean", .inputs = {"3 70 19 21", "i 1 = 1"}},
    {"ReduceMax", .inputs = {"3 7 19 70", "i 2 = 0 2"}, {INT("keepdims", 0)}},
    {"ReduceL2", .inputs = {"3 7 19 70"}, {INTS("axes", 1)}, .opset = 13},
    {"ReduceL1", .inputs = {"30 70 5", "i 1 = 2"}},
    {"ArgMin", .inputs = {"30 7 70"}, {INT("axis", 2)}},
    {"ArgMax", .inputs = {"3 7 19 70"}, {INT("axis", 1), INT("keepdims", 0)}},
    {"CumSum", .inputs = {"3 7 19 70", "i = 2"}, {INT("reverse", 1)}},
    {"ConstantOfShape", .inputs = {"i 3 = 7 19 70"}},
    {"Range", .inputs = {"= 0", "= 500", "= 0.25"}},
    {"MatMul", .inputs = {"d 3 1 5 20", "d 2 20 70"}},
    {"MatMul", .inputs = {"i 5 9 300", "i 300"}},
    {"Gemm", .inputs = {"d 20 11", "d 70 20", "d 11 1"}, {INT("transA", 1), INT("transB", 1)}},
    {"Einsum", .inputs = {"3 1 9 5 9", "2 5 4 70", "4"}, {TEXT("equation", "...iji,...jkl,k->l...i")}},
    {"Einsum", .inputs = {"3 19 2 9", "9 3 2 70"}, {TEXT("equation", "bmsk,kbsn->nbm")}},
    {"Einsum", .inputs = {"d 3 19 9", "d 9 5 14"}, {TEXT("equation", "bmk,khw->bhmw")}},
    {"LogSoftmax", .inputs = {"5 7 9 11"}, {INT("axis", 2)}, .opset = 11},
    {"LpNormalization", .inputs = {"d 5 70 17"}, {INT("axis", 1)}},
    {"LayerNormalization", .inputs = {"d 9 5 7 11", "d 9 1 7 1", "d 11"}, {INT("axis", 2)},
     .extra_outputs = 2},
    {"BatchNormalization", .inputs = {"d 2 7 9 11", "7", "7", "7", "7"}, {REAL("epsilon", 2)}},
    {"GroupNormalization", .inputs = {"2 70 9 11", "70", "70"}, {INT("num_groups", 14)}},
    {"GroupNormalization", .inputs = {"3 12 9 11", "12", "12"}, {INT("num_groups", 4)}},
    {"GroupNormalization", .inputs = {"d 3 12 9 11", "d 4", "d 4"}, {INT("num_groups", 4)},
     .opset = 18},
    {"MeanVarianceNormalization", .inputs = {"3 12 9 11"}},
    {"LpPool", .inputs = {"2 20 13 15"}, {INTS("kernel_shape", 3, 2), INTS("pads", 1, 1, 2, 1)}},
    {"GlobalLpPool", .inputs = {"2 70 5 7"}, {INT("p", 3)}},
    {"ScatterElements", .inputs = {"4 7 9 80", "i 3 11 9 70", "3 11 9 70"}, {INT("axis", 1)}},
    {"ScatterND", .inputs = {"5 7 9 70", "i 5 11 2", "5 11 9 70"}, {TEXT("reduction", "add")}},
    {"TopK", .inputs = {"i 3 40 9 17", "i 1 = 5"}, {INT("axis", 1)}, .extra_outputs = 1},
    {"OneHot", .inputs = {"i 9 7 70", "i = 11", "2"}, {INT("axis", 1)}},
    {"EyeLike", .inputs = {"70 190"}, {INT("k", 40)}},
    {"DepthToSpace", .inputs = {"2 18 9 21"}, {INT("blocksize", 3), TEXT("mode", "CRD")}},
    {"SpaceToDepth", .inputs = {"2 5 18 40"}, {INT("blocksize", 2)}},
    {"Compress", .inputs = {"3 7 9 70", "b 6 = 0 1 1 0 0 1"}, {INT("axis", 1)}},
    {"ReverseSequence", .inputs = {"7 4 9 70", "i 4 = 7 0 3 1"}},
    {"CenterCropPad", .inputs = {"3 7 19 70", "i 4 = 3 12 10 81"}},
#include "examples/layer_gradients.inc"
#include "examples/microsoft.inc"
#include "examples/optimizers.inc"
#include "examples/quantized.inc"
#include "examples/recurrent.inc"
#include "examples/standard.inc"
#include "examples/slopes.inc"
#include "examples/training.inc"
#include "examples/types.inc"
};
/* clang-format on */

static inline int opset_of(const example *e) {
    return e->opset ? e->opset : SL_NEWEST_OPSET;
}

static inline const sl_op *row_of(const example *e) {
    return e->name ? sl_op_find(e->domain, e->name, opset_of(e)) : e->op;
}

#endif
