/* Rows for users' operators, and how a node is described to code outside the library. */
#ifndef SL_OPS_USER_H
#define SL_OPS_USER_H

#include "base/arena.h"
#include "ops/op.h"
#include "sluice/operator.h"

enum {
    SL_USER_OPERANDS = 64
}; /* the most inputs, and the most outputs */

/* What lies behind a public sl_operation. A user's node has one, without shapes, as its `params`.
 */
typedef struct sl_description {
    sl_operation operation;
    const sl_attribute *attributes;
    size_t attribute_count;
} sl_description;

/* Whoever starts an asynchronous operator embeds one of these in its own state. The two functions
 * have the contracts of the public ones. */
typedef struct sl_completion_kind {
    void (*finish)(sl_completion *completion, sl_status status);
    bool (*is_abandoned)(sl_completion *completion);
} sl_completion_kind;

struct sl_completion {
    const sl_completion_kind *kind;
};

sl_shape sl_shape_of(const sl_tensor *tensor); /* NULL gives SL_DTYPE_NONE */

/* Checks a definition and makes its row, with copies of everything, in `arena`. */
sl_status sl_user_op_create(const sl_operator *definition, sl_arena *arena, const sl_op **op);

/* The definition behind a row, or NULL if it is one of ours. */
const sl_operator *sl_user_op_definition(const sl_op *op);

#endif
