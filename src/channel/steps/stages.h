/* The stages of a step, which are the same whether it runs whole or in slices. */
#ifndef SL_CHANNEL_STEPS_STAGES_H
#define SL_CHANNEL_STEPS_STAGES_H

#include "channel/steps/compute.h"

typedef struct sl_step_state {
    sl_channel *channel;
    sl_cell_recipe *recipe;
    sl_computation computation;
    sl_room *rooms; /* for each output */
    sl_room device_scratch;
    const sl_edge *taken_over; /* the input whose memory output 0 has, or NULL */
    sl_status error;           /* the operator's */
} sl_step_state;

/* Takes rooms for the outputs from `first` on, and scratch for the computation's seats. The second
 * gives back the scratch, and the rooms that no cell has moved into. */
sl_status sl_step_take_memory(sl_step_state *step, size_t first);
void sl_step_give_memory(sl_step_state *step);

/* Unlocks. Sets `error`. */
void sl_step_compute(sl_step_state *step);

/* Moves the outputs into their rooms, where they have any, unless the operator has failed. */
void sl_step_publish(sl_step_state *step);

/* Whether that much would fit on the host if everything else were evicted. */
bool sl_step_could_fit(const sl_step_state *step, size_t bytes);

/* Names the limit that `bytes` need. Takes over the heap's last refusal, if there is one, and gives
 * that instead where the cause is what else could not be evicted. */
sl_status sl_step_refuse(const sl_step_state *step, size_t bytes, const char *how,
                         sl_status refusal);

#endif
