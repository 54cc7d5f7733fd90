/* Brings part of a step's weight out of its file, on every idle seat. */
#ifndef SL_FRAME_RESTORE_H
#define SL_FRAME_RESTORE_H

#include "frame/frame.h"

typedef struct sl_restoring {
    sl_frame *frame;
    const sl_step *step;
    unsigned seat;
    bool in_bands; /* the step is computing one band of its output */
    const sl_weight_use *use;
    sl_portion portion;
    char *to;
} sl_restoring;

/* Errors go to the run's outcome. False if the run has stopped, and some pieces may be missing. */
bool sl_restore(const sl_restoring *restoring);

#endif
