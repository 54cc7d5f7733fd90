/* Products and convolutions that ONNX Runtime's optimiser has joined to their neighbours. */
#include "graph/expand.h"
#include "ops/product/matrix_view.h"

static sl_attribute same_int(sl_attributes *attributes, const char *name) {
    return sl_same_attribute(attributes, name, SL_ATTRIBUTE_INT);
}

static sl_attribute same_ints(sl_attributes *attributes, const char *name) {
    return sl_same_attribute(attributes, name, SL_ATTRIBUTE_INTS);
}

static sl_attribute renamed_float(sl_attributes *attributes, const char *name, const char *anew) {
    sl_attribute attribute = sl_same_attribute(attributes, name, SL_ATTRIBUTE_FLOAT);
    attribute.name = attribute.name ? anew : NULL;
    return attribute;
}

static sl_id activate_convolution(sl_expander *x, sl_attributes *attributes, sl_id value) {
    enum {
        CLIP = 7
    };
    static const char *const names[] = {"",          "Relu",      "Tanh",        "Sigmoid",
                                        "HardSwish", "LeakyRelu", "HardSigmoid", [CLIP] = "Clip",
                                        NULL};
    static const size_t counts[] = {0, 0, 0, 0, 0, 1, 2, 2};
    int choice = sl_attribute_choice(attributes, "activation", names);
    sl_attribute given = sl_same_attribute(attributes, "activation_params", SL_ATTRIBUTE_FLOATS);
    if (given.count != counts[choice]) {
        sl_expand_fail(x, sl_fail(SL_CODE_FORMAT, "activation \"%s\" takes %zu parameters, not %zu",
                                  names[choice], counts[choice], given.count));
        return value;
    }
    if (choice == CLIP) {
        return SL_EMIT(x, "Clip", value, sl_emit_like(x, given.reals[0], value),
                       sl_emit_like(x, given.reals[1], value));
    }
    sl_attribute params[2] = {{0}};
    for (size_t i = 0; i < given.count; i++) {
        params[i] = sl_float_attribute(i == 0 ? "alpha" : "beta", given.reals[i]);
    }
    return choice == 0 ? value
                       : SL_EMIT_PART(x, .type = names[choice], SL_INPUTS(value),
                                      SL_WITH(params[0], params[1]));
}

static void fused_conv(sl_expander *x, sl_attributes *attributes) {
    sl_id sum =
        SL_EMIT_PART(x, .type = "Conv",
                     SL_INPUTS(sl_expand_input(x, 0), sl_expand_input(x, 1), sl_expand_input(x, 2)),
                     SL_WITH(sl_same_attribute(attributes, "auto_pad", SL_ATTRIBUTE_STRING),
                             same_ints(attributes, "dilations"), same_int(attributes, "group"),
                             same_ints(attributes, "kernel_shape"), same_ints(attributes, "pads"),
                             same_ints(attributes, "strides")));
    sum = sl_emit_add_optional(x, sum, sl_expand_input(x, 3));
    sl_expand_output(x, 0, activate_convolution(x, attributes, sum));
}

static void fused_gemm(sl_expander *x, sl_attributes *attributes) {
    static const char *const names[] = {"",         "Elu",  "HardSigmoid",     "LeakyRelu",
                                        "Relu",     "Selu", "Sigmoid",         "Softplus",
                                        "Softsign", "Tanh", "ThresholdedRelu", NULL};
    sl_id result =
        SL_EMIT_PART(x, .type = "Gemm",
                     SL_INPUTS(sl_expand_input(x, 0), sl_expand_input(x, 1), sl_expand_input(x, 2)),
                     SL_WITH(same_int(attributes, "transA"), same_int(attributes, "transB"),
                             sl_same_attribute(attributes, "alpha", SL_ATTRIBUTE_FLOAT),
                             sl_same_attribute(attributes, "beta", SL_ATTRIBUTE_FLOAT)));
    int choice = sl_attribute_choice(attributes, "activation", names);
    if (choice != 0) {
        result = SL_EMIT_PART(x, .type = names[choice], SL_INPUTS(result),
                              SL_WITH(renamed_float(attributes, "activation_alpha", "alpha"),
                                      renamed_float(attributes, "activation_beta", "beta"),
                                      renamed_float(attributes, "activation_gamma", "gamma")));
    }
    sl_expand_output(x, 0, result);
}

static sl_id operand(sl_expander *x, sl_attributes *attributes, size_t input) {
    sl_matrix_view_params params = {
        .batch_inside = sl_attribute_int(attributes, input ? "transBatchB" : "transBatchA", 0) != 0,
        .transposed = sl_attribute_int(attributes, input ? "transB" : "transA", 0) != 0};
    sl_id value = sl_expand_input(x, input);
    return params.batch_inside || params.transposed
               ? SL_EMIT_PART(x, .op = &sl_op_matrix_view, .params = &params, SL_INPUTS(value))
               : value;
}

static void fused_matmul(sl_expander *x, sl_attributes *attributes) {
    float alpha = sl_attribute_float(attributes, "alpha", 1);
    sl_id a = operand(x, attributes, 0);
    sl_id product = SL_EMIT(x, "MatMul", a, operand(x, attributes, 1));
    sl_expand_output(x, 0,
                     alpha == 1 ? product : SL_EMIT(x, "Mul", product, sl_emit_like(x, alpha, a)));
}

static void dynamic_matmul(sl_expander *x, sl_attributes *attributes) {
    (void)attributes;
    sl_id a = SL_EMIT_PART(x, .type = "DynamicQuantizeLinear", SL_INPUTS(sl_expand_input(x, 0)),
                           .output_count = 3);
    sl_id y = SL_EMIT_PART(x, .type = "MatMulIntegerToFloat", .domain = "com.microsoft", .opset = 1,
                           SL_INPUTS(a, sl_expand_input(x, 1), a + 1, sl_expand_input(x, 2), a + 2,
                                     sl_expand_input(x, 3), sl_expand_input(x, 4)));
    sl_expand_output(x, 0, y);
}

static const sl_expansion rows[] = {
    {SL_MICROSOFT("FusedConv", 2, 4), .expand = fused_conv},
    {SL_MICROSOFT("FusedGemm", 2, 3), .expand = fused_gemm},
    {SL_MICROSOFT("FusedMatMul", 2, 2), .expand = fused_matmul},
    {SL_MICROSOFT("TransposeMatMul", 2, 2), .expand = fused_matmul}, /* its former name */
    {SL_MICROSOFT("DynamicQuantizeMatMul", 3, 5), .expand = dynamic_matmul},
};

SL_EXPANSION_FAMILY(fused_products, rows);
