/* Runs of element-wise float32 operators, evaluated together a strip at a time. */
#ifndef SL_OPS_ELEMENTWISE_PROGRAM_H
#define SL_OPS_ELEMENTWISE_PROGRAM_H

#include "base/walk.h"
#include "ops/op.h"

enum {
    SL_PROGRAM_INPUTS = SL_WALK_OPERANDS - 2,
    SL_PROGRAM_LENGTH = 12
};

/* A formula's operand is an input, or SL_PROGRAM_INPUTS plus the number of an earlier formula. The
 * last formula gives the result. */
typedef struct sl_program {
    size_t input_count, length;
    sl_formula formulas[SL_PROGRAM_LENGTH];
} sl_program;

/* Computes a region of `output`. Inputs are broadcast to it, and one may be the output itself. */
void sl_program_run(const sl_program *program, const sl_kernels *kernels, const sl_region *region,
                    const sl_tensor *output, void *output_data, const sl_tensor *const *inputs,
                    const void *const *input_data);

double sl_program_cost(const sl_program *program); /* for one element */

/* For an operator's `run`: computes a job that `formula` describes. */
void sl_formula_run(const sl_formula *formula, const sl_job *job);

/* Internal: its parameters are an sl_program. */
extern const sl_op sl_op_program;

#endif
