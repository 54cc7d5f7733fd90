/* Running a step that does not fit whole. */
#ifndef SL_CHANNEL_STEPS_SLICES_H
#define SL_CHANNEL_STEPS_SLICES_H

#include "channel/steps/stages.h"

/* In its turn: runs it a band at a time, between the spill file and windows. Takes over `refusal`,
 * which says why it could not run whole. */
sl_status sl_step_run_in_slices(sl_step_state *step, sl_status refusal);

#endif
