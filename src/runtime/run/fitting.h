/* Chooses, for a run's next segment, the loosest plan that the limit has room for. */
#ifndef SL_RUNTIME_RUN_FITTING_H
#define SL_RUNTIME_RUN_FITTING_H

#include "frame/outcome.h"
#include "runtime/run/ports.h"

typedef struct sl_fit {
    sl_plan *plan;  /* a reference */
    unsigned seats; /* that its frame is to have scratch for */
    size_t bytes;   /* that the frame and the ports will then take */
    size_t spare;   /* what would be left with nothing else in progress; SIZE_MAX for no end */
} sl_fit;

/* The ports must be open. If no plan fits, the error names the minimum and the node that sets it;
 * `explain` lets working that out go beyond a tiny limit. If the run stops meanwhile, the search
 * ends with SL_CODE_CANCELLED. */
sl_status sl_fit_segment(sl_compiled *compiled, sl_ports *ports, size_t first_node, bool explain,
                         sl_outcome *outcome, sl_fit *fit);

/* The smallest limit with which the first segment fits, and whether that is the only one. */
sl_status sl_fit_minimum(sl_compiled *compiled, sl_ports *ports, bool explain, sl_minimum *minimum);

#endif
