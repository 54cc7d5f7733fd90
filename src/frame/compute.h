/* Runs one of our own operators on the CPU: its weights, then its tiles, on every idle seat. */
#ifndef SL_FRAME_COMPUTE_H
#define SL_FRAME_COMPUTE_H

#include "frame/frame.h"

/* Computes `band` of the step's first output, which starts on grains, or all of it if that is NULL.
 * Errors go to the run's outcome. Stops between tiles if the run has stopped. */
void sl_compute_run(sl_frame *frame, const sl_step *step, const sl_region *band, unsigned seat);

#endif
