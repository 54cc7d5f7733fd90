/* What the losses share with their gradients. */
#ifndef SL_OPS_TRAINING_LOSS_H
#define SL_OPS_TRAINING_LOSS_H

#include "ops/op.h"

enum {
    SL_LOSS_SCORES,
    SL_LOSS_LABELS,
    SL_LOSS_WEIGHTS
};

typedef enum sl_loss_reduction {
    SL_LOSS_MEAN,
    SL_LOSS_SUM,
    SL_LOSS_NONE
} sl_loss_reduction;

typedef struct sl_loss_params {
    sl_loss_reduction reduction;
    bool ignores;
    int64_t ignored;
    bool normalizes; /* the scores are not yet logarithms of probabilities */
} sl_loss_params;

/* parse: for NegativeLogLikelihoodLoss, and for SoftmaxCrossEntropyLoss. */
sl_status sl_likelihood_parse(sl_attributes *attributes, void *params);
sl_status sl_entropy_parse(sl_attributes *attributes, void *params);

/* Checks the three inputs. */
sl_status sl_loss_check(const sl_call *call);

/* A tensor of scores without axis 1. */
sl_tensor sl_without_classes(const sl_tensor *tensor);

/* Reads the label at an offset, and its weight. A label that is ignored reads as -1. */
sl_status sl_loss_read_label(const sl_job *job, int64_t offset, int64_t *label, double *weight);

void sl_loss_gradient(sl_backward *b);

#endif
