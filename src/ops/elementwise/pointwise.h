/* What element-wise operators share: a rule for one element, and the row functions that apply it.
 */
#ifndef SL_OPS_ELEMENTWISE_POINTWISE_H
#define SL_OPS_ELEMENTWISE_POINTWISE_H

#include "ops/operands.h"
#include "ops/support.h"

/* Any element, widened. Signed integers are sign-extended, so that arithmetic on them wraps. */
typedef union sl_number {
    double real;
    uint64_t integer;
} sl_number;

/* Numbers converted at a time: 2 KiB of stack for each operand. */
enum {
    SL_NUMBER_STRIP = 256
};

/* Widening, a call through a pointer and narrowing, for one element. */
#define SL_WIDENED_COST (12 * SL_COST_PER_ELEMENT)

/* Widens `count` elements that are `step` apart, from element `offset` on. */
void sl_numbers_load(sl_number *to, bool real, const void *data, sl_dtype dtype, int64_t offset,
                     int64_t step, int64_t count);
void sl_numbers_store(const sl_number *from, bool real, void *data, sl_dtype dtype, int64_t offset,
                      int64_t step, int64_t count);

/* The least or the greatest value of a type; an infinity for floats. */
sl_number sl_number_limit(sl_dtype dtype, bool is_upper);

/* A function of one or two elements, for every type that it takes. */
typedef struct sl_rule {
    sl_types types;
    bool vectorized; /* float32 goes through the kernel `function` */
    sl_function function;
    sl_plain plain; /* the kernel for some other types, if there is one */
    bool divides;   /* an integer second operand must not be 0 */

    /* For floats. Exactly one is set, and says how many operands there are. A rule for integers
     * alone sets none, and is always given two. */
    double (*unary)(double x);
    double (*shaped)(double x, double alpha, double beta);
    double (*binary)(double a, double b);

    /* `is_signed` describes the last operand. With one operand, `b` repeats `a`. Without this,
     * integers go by way of float64. */
    uint64_t (*integer)(uint64_t a, uint64_t b, bool is_signed);
} sl_rule;

#define SL_KERNEL(name) .vectorized = true, .function = (name)

/* The state of every row here. A row has either a rule as its `data`, or these as its params. */
typedef struct sl_pointwise {
    const sl_rule *rule;
    float alpha, beta;
} sl_pointwise;

extern const sl_rule sl_rule_add, sl_rule_multiply, sl_rule_minimum, sl_rule_maximum;
extern const sl_pointwise sl_pointwise_identity; /* for floats */

typedef struct sl_operand {
    const sl_tensor *tensor;
    const void *data;
} sl_operand;

static inline sl_operand sl_operand_input(const sl_job *job, size_t input) {
    return (sl_operand){job->call->inputs[input], job->inputs[input]};
}

static inline sl_operand sl_operand_output(const sl_job *job) {
    return (sl_operand){job->call->outputs[0], job->outputs[0]};
}

/* Computes a job's region of output 0, which either operand may be. */
sl_status sl_pointwise_apply(const sl_pointwise *pointwise, const sl_job *job, sl_operand a,
                             sl_operand b);

/* infer: the inputs have one type, which the rule takes, and are broadcast together. */
sl_status sl_pointwise_infer(sl_call *call);
bool sl_pointwise_formula(const sl_call *call, sl_formula *formula);
sl_status sl_pointwise_prepare(sl_call *call, sl_work *work);
sl_status sl_pointwise_run(const sl_job *job);

/* The fields that every row has, apart from `infer`, `formula` and `run`. */
#define SL_POINTWISE_FIELDS(op_name, first_opset, least, most)                                     \
    .name = (op_name), .since = (first_opset), .min_inputs = (least), .max_inputs = (most),        \
    .state_size = sizeof(sl_pointwise), .layout = sl_layout_any, .arrange = sl_arrange_like_input, \
    .prepare = sl_pointwise_prepare, .footprint = sl_footprint_pointwise

/* The fields of a row that does no more than apply its rule. */
#define SL_POINTWISE(op_name, first_opset, inputs)                                              \
    SL_POINTWISE_FIELDS(op_name, first_opset, inputs, inputs),                                  \
        .traits = SL_OP_IN_PLACE, .infer = sl_pointwise_infer, .formula = sl_pointwise_formula, \
        .run = sl_pointwise_run

/* For a row whose attributes choose the rule or its constants. */
#define SL_POINTWISE_PARSED_BY(function) .params_size = sizeof(sl_pointwise), .parse = (function)

#endif
