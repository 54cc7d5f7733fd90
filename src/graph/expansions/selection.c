/* NonMaxSuppression and Unique: a search into tensors of a fixed size, and then its results. */
#include "ops/reduce/selection.h"
#include "graph/expand.h"

static void suppression(sl_expander *x, sl_attributes *attributes) {
    sl_id inputs[5];
    for (size_t i = 0; i < SL_COUNT_OF(inputs); i++) {
        inputs[i] = sl_expand_input(x, i);
    }
    sl_id counts =
        SL_EMIT_PART(x, .op = &sl_op_suppress, .inputs = inputs, .input_count = SL_COUNT_OF(inputs),
                     .output_count = 2,
                     SL_WITH(sl_same_attribute(attributes, "center_point_box", SL_ATTRIBUTE_INT)));
    sl_id total = SL_EMIT(x, "ReduceSum", counts);
    sl_expand_output(
        x, 0, SL_EMIT_PART(x, .op = &sl_op_list_boxes, SL_INPUTS(counts, counts + 1, total)));
}

static sl_id leading(sl_expander *x, sl_id list, sl_id count) {
    return SL_EMIT(x, "Slice", list, SL_EMIT_INTS(x, 0), count);
}

static void unique(sl_expander *x, sl_attributes *attributes) {
    sl_attribute axis = sl_same_attribute(attributes, "axis", SL_ATTRIBUTE_INT);
    sl_id input = sl_expand_input(x, 0);
    input = axis.name ? input : SL_EMIT(x, "Reshape", input, SL_EMIT_INTS(x, -1));
    sl_id total =
        SL_EMIT_PART(x, .op = &sl_op_find_distinct, SL_INPUTS(input), .output_count = 4,
                     SL_WITH(axis, sl_same_attribute(attributes, "sorted", SL_ATTRIBUTE_INT)));
    sl_id firsts = leading(x, total + 1, total);
    sl_expand_output(x, 0,
                     SL_EMIT_PART(x, .type = "Gather", SL_INPUTS(input, firsts), SL_WITH(axis)));
    sl_expand_output(x, 1, firsts);
    sl_expand_output(x, 2, total + 2);
    if (sl_expand_wants(x, 3)) {
        sl_expand_output(x, 3, leading(x, total + 3, total));
    }
}

static const sl_expansion rows[] = {
    {"NonMaxSuppression", .since = 10, .min_inputs = 2, .max_inputs = 5, .expand = suppression},
    {"Unique", .since = 11, .min_inputs = 1, .max_inputs = 1, .max_outputs = 4, .expand = unique},
};

SL_EXPANSION_FAMILY(selection, rows);
