/* An operand's gradient is another Einsum, in which it has changed places with the result. */
#include "ops/backward/einsum.h"

#include <string.h>

#include "ops/backward/parts.h"
#include "ops/product/einsum.h"

/* An equation that is being written. Labels get new letters, as an ellipsis's axes have none. */
typedef struct writer {
    char text[(SL_MOST_FACTORS + 1) * (SL_MAX_RANK + 2)];
    size_t length;
    char letters[SL_LABEL_COUNT];
    size_t letter_count;
    bool is_long[SL_LABEL_COUNT]; /* an operand so far has the label, with a length other than 1 */
} writer;

static void write_operand(sl_backward *b, writer *self, const sl_subscripts *term,
                          const sl_tensor *tensor) {
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    for (int axis = 0; axis < term->count; axis++) {
        int label = term->labels[axis];
        if (!self->letters[label] && !alphabet[self->letter_count]) {
            sl_backward_fail(b,
                             sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient with over %zu axes",
                                     self->letter_count));
        } else if (!self->letters[label]) {
            self->letters[label] = alphabet[self->letter_count++];
        }
        self->text[self->length++] = self->letters[label];
        self->is_long[label] |= tensor->dims[axis] != 1;
    }
}

static int first_axis_like(const sl_subscripts *term, int axis) {
    const uint8_t *first = memchr(term->labels, term->labels[axis], (size_t)term->count);
    return (int)(first - term->labels);
}

/* The gradient, but with a length of 1 along the axes that nothing else has, and along all but the
 * first of a diagonal's. */
static sl_ref contract_the_rest(sl_backward *b, const sl_equation *equation, size_t input) {
    writer self = {.length = 0};
    sl_ref operands[SL_MOST_FACTORS] = {sl_seed(b, 0)};
    size_t count = 1;
    write_operand(b, &self, &equation->output, b->call->outputs[0]);
    for (size_t i = 0; i < equation->input_count; i++) {
        if (i != input) {
            self.text[self.length++] = ',';
            write_operand(b, &self, &equation->inputs[i], b->call->inputs[i]);
            operands[count++] = sl_saved_input(b, i);
        }
    }
    self.text[self.length++] = '-';
    self.text[self.length++] = '>';
    const sl_subscripts *own = &equation->inputs[input];
    sl_tensor result = *b->call->inputs[input];
    for (int axis = 0; axis < own->count; axis++) {
        int label = own->labels[axis];
        if (result.dims[axis] != 1 && self.is_long[label] && first_axis_like(own, axis) == axis) {
            self.text[self.length++] = self.letters[label];
        } else {
            result.dims[axis] = 1;
        }
    }
    sl_ref sum = SL_ISSUE_WITH(b, "Einsum", .inputs = operands, .input_count = count,
                               SL_SPECS(sl_string_spec("equation", self.text)));
    return sl_ref_reshape(b, sum, result.dims, result.rank);
}

void sl_einsum_gradient(sl_backward *b) {
    sl_equation equation = sl_einsum_spelled_out(b->call);
    for (size_t i = 0; i < equation.input_count; i++) {
        if (!sl_wants(b, i)) {
            continue;
        }
        const sl_tensor *x = b->call->inputs[i];
        sl_ref dx = contract_the_rest(b, &equation, i);
        for (int axis = 0; axis < x->rank; axis++) {
            int first = first_axis_like(&equation.inputs[i], axis);
            if (first != axis) {
                sl_ref is_diagonal =
                    SL_ISSUE(b, "Equal", sl_ref_places(b, x, first), sl_ref_places(b, x, axis));
                dx = sl_ref_if(b, is_diagonal, dx);
            }
        }
        sl_give(b, i, sl_ref_expand(b, dx, x));
    }
}
