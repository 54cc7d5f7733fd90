/* Issues one record's gradient as ordinary commands. Both calls need the channel to have been
 * entered, its lock not to be held, and recording to be off. */
#ifndef SL_TRAIN_EMITTER_H
#define SL_TRAIN_EMITTER_H

#include "channel/tape/tape.h"

/* Takes the gradients of the record's variables, and adds to those of its sources. */
sl_status sl_record_unwind(sl_channel *channel, sl_record *record);

/* Adds a tensor to a variable's gradient. `site` is for errors, and may be NULL. */
sl_status sl_variable_accumulate(sl_channel *channel, sl_variable *variable, sl_handle addend,
                                 const sl_site *site);

#endif
