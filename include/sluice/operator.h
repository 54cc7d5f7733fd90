/* Operators of your own, and the description of work that they and devices are given. */
#ifndef SLUICE_OPERATOR_H
#define SLUICE_OPERATOR_H

#include <stdbool.h>

#include "sluice/runtime.h"
#include "sluice/value.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One step of an element-wise program. An operand is an input's number, or `input_count` plus the
 * number of an earlier instruction. backends/shared/elementwise.c has the functions. */
typedef struct sl_instruction {
    const char *function;
    unsigned a, b; /* `b` is `a` if the function takes one operand */
    float alpha, beta;
} sl_instruction;

/* One node at known shapes. Sluice owns it, and it is valid until the work on it has ended. */
typedef struct sl_operation {
    size_t input_count, output_count;
    const sl_shape *inputs, *outputs; /* row-major, unless `strides` says otherwise */
    const char *name;                 /* the operator's */
    const char *domain;               /* "" for ONNX's own */
    const char *node;
    int opset;

    /* Only for devices. */
    const int64_t (*strides)[SL_MAX_RANK]; /* of each input, in elements; any sign */
    const sl_instruction *program;         /* of sluice.Elementwise; the last gives the output */
    size_t program_length;
    const void *prepared; /* what the device's `prepare` left in `state` */
} sl_operation;

/* The node's attributes. One that is missing, or of another type, gives `absent` or NULL. */
SL_API int64_t sl_operation_int(const sl_operation *operation, const char *name, int64_t absent);
SL_API float sl_operation_float(const sl_operation *operation, const char *name, float absent);
SL_API const char *sl_operation_string(const sl_operation *operation, const char *name);
SL_API const int64_t *sl_operation_ints(const sl_operation *operation, const char *name,
                                        size_t *count);
SL_API const float *sl_operation_floats(const sl_operation *operation, const char *name,
                                        size_t *count);

/* An asynchronous operator's promise to end. */
typedef struct sl_completion sl_completion;

/* Call it exactly once, from any thread, after the last use of the operation and its addresses.
 * Takes over `status`. */
SL_API void sl_completion_finish(sl_completion *completion, sl_status status);

/* Whether the run has failed, been cancelled or passed its deadline, so that the work is not
 * needed.
 */
SL_API bool sl_completion_is_abandoned(sl_completion *completion);

/* `addresses` holds the inputs' and then the outputs'. Concurrent runs call these at once. */
typedef struct sl_operator {
    size_t size;
    const char *name;
    const char *domain; /* NULL for ONNX's own, where it replaces Sluice's operator of that name */
    void *context;      /* passed to each function; must outlive the Runtime */

    /* Fills `outputs`, which `operation` does not have yet. NULL gives each the first input's
     * shape.
     */
    sl_status (*infer)(void *context, const sl_operation *operation, sl_shape *outputs);

    /* Set one of these, or neither if only devices run it. Both are called on a compute thread, and
     * should not block. `start` returns at once, and holds no thread until it finishes. */
    sl_status (*run)(void *context, const sl_operation *operation, void *const *addresses);
    void (*start)(void *context, const sl_operation *operation, void *const *addresses,
                  sl_completion *completion);
} sl_operator;

/* For models loaded afterwards. The struct and its strings are copied. A name that is already
 * registered in that domain is an error. */
SL_API sl_status sl_runtime_add_operator(sl_runtime *runtime, const sl_operator *definition);

#ifdef __cplusplus
}
#endif
#endif
