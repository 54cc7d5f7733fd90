/* Making a sweep out of a run of a draft's steps. The draft must be linked. */
#ifndef SL_PLAN_FIT_BANDS_H
#define SL_PLAN_FIT_BANDS_H

#include "plan/draft.h"

/* Bounds the work of walking a sweep, whatever sizes a file declares. */
enum {
    SL_MOST_MEMBERS = 256,
    SL_MOST_ROUNDS = 4096
};

/* Steps `first` to `end - 1`, each in about `rounds` bands. */
typedef struct sl_banding {
    uint32_t first, end;
    int64_t rounds;
} sl_banding;

bool sl_step_can_be_swept(const sl_draft_step *step);

/* Whether a step in narrow bands would have no more than half of an operand's block at hand. */
bool sl_step_slides_over(const sl_draft *draft, uint32_t index, size_t operand);

/* The memory that a sweep would take for the blocks which no step outside it uses. */
sl_status sl_bands_measure(const sl_draft *draft, sl_banding banding, size_t *bytes);

/* Makes the step that stands for the sweep, and shrinks its blocks to their windows. */
sl_status sl_bands_join(sl_draft *draft, sl_banding banding, sl_draft_step *joined);

#endif
