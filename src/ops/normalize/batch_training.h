/* BatchNormalization in training mode, which measures each channel over the whole batch. */
#ifndef SL_OPS_NORMALIZE_BATCH_TRAINING_H
#define SL_OPS_NORMALIZE_BATCH_TRAINING_H

#include "ops/op.h"

/* type: the running mean and variance have the types of the inputs that they follow. */
sl_dtype sl_batch_training_type(const sl_call *call, size_t output);

/* Describes those two, once the inputs are checked. */
sl_status sl_batch_training_infer(sl_call *call);

/* Whether it is in float32, and so wants its input channels-last. */
bool sl_batch_training_is_tuned(const sl_call *call);

sl_status sl_batch_training_prepare(const sl_call *call, sl_work *work);
sl_status sl_batch_training_run(const sl_job *job, double epsilon, double momentum);

#endif
