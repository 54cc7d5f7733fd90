/* Runs a sweep: each member's bands in turn, with the windows between them. */
#ifndef SL_FRAME_SWEEP_H
#define SL_FRAME_SWEEP_H

#include "frame/frame.h"

/* Errors go to the run's outcome. Observers see each band as an operator's start and end. */
void sl_sweep_run(sl_frame *frame, const sl_chain *chain, const sl_sweep *sweep, unsigned seat);

#endif
