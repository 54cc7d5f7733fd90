/* Lists of element-wise terms: what they read, and the program that they make. */
#ifndef SL_PLAN_FUSE_TERMS_H
#define SL_PLAN_FUSE_TERMS_H

#include "plan/draft.h"

/* Room for the inputs of two whole programs, which is the most that fusion tries at once. */
typedef struct sl_term_inputs {
    sl_item *items[4 * SL_PROGRAM_LENGTH];
    size_t count;
} sl_term_inputs;

/* Adds the items that the terms read and do not make, unless they are listed already. */
void sl_terms_list_inputs(const sl_terms *terms, sl_term_inputs *inputs);

uint32_t sl_terms_count_uses(const sl_terms *terms, const sl_item *item);

/* The program whose inputs are `inputs`, in that order. */
sl_program sl_terms_compile(const sl_terms *terms, const sl_term_inputs *inputs);

#endif
