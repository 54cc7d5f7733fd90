/* Gathering and scattering are each other's gradients. */
#include "ops/backward/indexing.h"

#include "ops/backward/parts.h"
#include "ops/move/gather.h"

enum {
    DATA,
    INDICES,
    UPDATES
};

static sl_ref scatter(sl_backward *b, const sl_scattering *how, const char *reduction, sl_ref data,
                      sl_ref indices, sl_ref updates) {
    const sl_attribute_spec attributes[] = {sl_string_spec("reduction", reduction),
                                            sl_int_spec("axis", how->axis)};
    return SL_ISSUE_WITH(b, how->by_tuples ? "ScatterND" : "ScatterElements",
                         SL_REFS(data, indices, updates), .attributes = attributes,
                         .attribute_count = how->by_tuples ? 1 : 2);
}

static void give_scattered(sl_backward *b, const sl_scattering *how, sl_ref indices) {
    sl_ref zeros = sl_ref_zeros(b, b->call->inputs[DATA]);
    sl_give(b, DATA, scatter(b, how, "add", zeros, indices, sl_seed(b, 0)));
}

void sl_give_picked(sl_backward *b, sl_ref indices, int axis) {
    give_scattered(b, &(sl_scattering){.axis = axis}, indices);
}

void sl_gather_elements_gradient(sl_backward *b) {
    sl_give_picked(b, sl_saved_input(b, INDICES), ((const sl_gather_state *)b->call->state)->first);
}

/* ScatterND has no batch axes, so each tuple is given its own place along those. */
void sl_gather_nd_gradient(sl_backward *b) {
    int batch_rank = ((const sl_gather_state *)b->call->state)->first;
    sl_ref indices = sl_saved_input(b, INDICES);
    if (batch_rank > 0) {
        sl_tensor column = *b->call->inputs[INDICES];
        column.dims[column.rank - 1] = 1;
        sl_ref columns[SL_MAX_RANK];
        for (int axis = 0; axis < batch_rank; axis++) {
            columns[axis] = sl_ref_expand(b, sl_ref_places(b, &column, axis), &column);
        }
        columns[batch_rank] = sl_ref_cast(b, indices, SL_INT64);
        indices =
            SL_ISSUE_WITH(b, "Concat", .inputs = columns, .input_count = (size_t)batch_rank + 1,
                          SL_SPECS(sl_int_spec("axis", -1)));
    }
    give_scattered(b, &(sl_scattering){.by_tuples = true}, indices);
}

/* For each update, the element of `data` at its place. */
static sl_ref gather(sl_backward *b, const sl_scattering *how, sl_ref data) {
    const sl_tensor *indices = b->call->inputs[INDICES];
    if (!how->by_tuples) {
        return SL_ISSUE_WITH(b, "GatherElements", SL_REFS(data, sl_saved_input(b, INDICES)),
                             SL_SPECS(sl_int_spec("axis", how->axis)));
    }
    return indices->dims[indices->rank - 1] == 0
               ? sl_ref_expand(b, data, b->call->inputs[UPDATES])
               : SL_ISSUE(b, "GatherND", data, sl_saved_input(b, INDICES));
}

/* Of updates with one index only the last counts, and scattering their numbers tells which. */
static void overwrite_gradient(sl_backward *b, const sl_scattering *how) {
    const sl_tensor *updates = b->call->inputs[UPDATES];
    sl_ref indices = sl_saved_input(b, INDICES);
    sl_ref dy = sl_seed(b, 0);
    if (sl_wants(b, DATA)) {
        sl_give(b, DATA, scatter(b, how, "none", dy, indices, sl_ref_zeros(b, updates)));
    }
    if (sl_wants(b, UPDATES)) {
        sl_ref numbers = sl_ref_reshape(b, sl_ref_range(b, 0, sl_tensor_count(updates), 1),
                                        updates->dims, updates->rank);
        sl_ref blank = sl_ref_expand(b, sl_ref_number(b, SL_INT64, 0), b->call->outputs[0]);
        sl_ref last = gather(b, how, scatter(b, how, "none", blank, indices, numbers));
        sl_give(b, UPDATES, sl_ref_if(b, SL_ISSUE(b, "Equal", last, numbers), gather(b, how, dy)));
    }
}

static void give_to_every_term(sl_backward *b, const sl_scattering *how, sl_ref share) {
    sl_give(b, DATA, share);
    if (sl_wants(b, UPDATES)) {
        sl_give(b, UPDATES, gather(b, how, share));
    }
}

/* The seed over the number of terms, given which of the data and of the updates are terms. */
static sl_ref share_among(sl_backward *b, const sl_scattering *how, sl_ref data, sl_ref updates) {
    sl_dtype dtype = b->call->outputs[0]->dtype;
    sl_ref terms = scatter(b, how, "add", sl_ref_cast(b, data, dtype), sl_saved_input(b, INDICES),
                           sl_ref_cast(b, updates, dtype));
    return SL_ISSUE(b, "Div", sl_seed(b, 0), terms);
}

/* Terms that tie share equally. */
static void extreme_gradient(sl_backward *b, const sl_scattering *how) {
    sl_ref y = sl_saved_output(b, 0);
    sl_ref data_won = SL_ISSUE(b, "Equal", sl_saved_input(b, DATA), y);
    sl_ref update_won = SL_ISSUE(b, "Equal", sl_saved_input(b, UPDATES), gather(b, how, y));
    sl_ref share = share_among(b, how, data_won, update_won);
    if (sl_wants(b, DATA)) {
        sl_give(b, DATA, sl_ref_if(b, data_won, share));
    }
    if (sl_wants(b, UPDATES)) {
        sl_give(b, UPDATES, sl_ref_if(b, update_won, gather(b, how, share)));
    }
}

void sl_scatter_gradient(sl_backward *b, const sl_scattering *how) {
    if (how->averages) {
        sl_ref all = sl_ref_number(b, SL_BOOL, 1);
        give_to_every_term(b, how,
                           share_among(b, how, sl_ref_expand(b, all, b->call->inputs[DATA]),
                                       sl_ref_expand(b, all, b->call->inputs[UPDATES])));
    } else if (!how->reduction) {
        overwrite_gradient(b, how);
    } else if (how->reduction == &sl_rule_add) {
        give_to_every_term(b, how, sl_seed(b, 0));
    } else if (how->reduction != &sl_rule_multiply) {
        extreme_gradient(b, how);
    } else {
        sl_backward_fail(
            b, sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient with the reduction \"mul\""));
    }
}
