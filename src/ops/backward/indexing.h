/* The gradients of operators that gather or scatter by a tensor of indices. */
#ifndef SL_OPS_BACKWARD_INDEXING_H
#define SL_OPS_BACKWARD_INDEXING_H

#include "ops/elementwise/pointwise.h"
#include "ops/gradient.h"

/* For rows whose state is an sl_gather_state. */
void sl_gather_elements_gradient(sl_backward *b);
void sl_gather_nd_gradient(sl_backward *b);

/* Gives input 0 the gradient of a result that is its elements at `indices` along an axis. */
void sl_give_picked(sl_backward *b, sl_ref indices, int axis);

typedef struct sl_scattering {
    bool by_tuples;           /* as ScatterND; otherwise as ScatterElements */
    int axis;                 /* ScatterElements' */
    const sl_rule *reduction; /* NULL to overwrite, or to average */
    bool averages;
} sl_scattering;

void sl_scatter_gradient(sl_backward *b, const sl_scattering *how);

#endif
