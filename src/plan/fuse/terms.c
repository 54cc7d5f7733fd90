/* Lists of element-wise terms are short, so they are searched in order. */
#include "plan/fuse/terms.h"

/* The slot of a program that holds `item`, or -1. */
static int slot_of(const sl_terms *terms, const sl_term_inputs *inputs, const sl_item *item) {
    for (size_t i = 0; i < terms->count; i++) {
        if (terms->items[i].result == item) {
            return SL_PROGRAM_INPUTS + (int)i;
        }
    }
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->items[i] == item) {
            return (int)i;
        }
    }
    return -1;
}

void sl_terms_list_inputs(const sl_terms *terms, sl_term_inputs *inputs) {
    for (size_t i = 0; i < terms->count; i++) {
        sl_item *operands[] = {terms->items[i].a, terms->items[i].b};
        for (size_t side = 0; side < 2; side++) {
            if (operands[side] && slot_of(terms, inputs, operands[side]) < 0) {
                inputs->items[inputs->count++] = operands[side];
            }
        }
    }
}

uint32_t sl_terms_count_uses(const sl_terms *terms, const sl_item *item) {
    uint32_t uses = 0;
    for (size_t i = 0; i < terms->count; i++) {
        uses += (uint32_t)(terms->items[i].a == item) + (uint32_t)(terms->items[i].b == item);
    }
    return uses;
}

sl_program sl_terms_compile(const sl_terms *terms, const sl_term_inputs *inputs) {
    sl_program program = {.input_count = inputs->count, .length = terms->count};
    for (size_t i = 0; i < terms->count; i++) {
        const sl_term *term = &terms->items[i];
        program.formulas[i] = term->formula;
        program.formulas[i].a = (uint8_t)slot_of(terms, inputs, term->a);
        program.formulas[i].b = term->b ? (uint8_t)slot_of(terms, inputs, term->b) : 0;
    }
    return program;
}
