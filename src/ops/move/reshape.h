/* Reshape and Transpose as internal rows, for passes that know the shapes. */
#ifndef SL_OPS_MOVE_RESHAPE_H
#define SL_OPS_MOVE_RESHAPE_H

#include "ops/op.h"

/* Its parameter is an sl_tensor, with the input's type and as many elements. */
extern const sl_op sl_op_reshape_as;

/* Its parameters are an int for each of the output's axes: the input's axis. */
extern const sl_op sl_op_permute;

#endif
