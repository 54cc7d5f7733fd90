/* Rehearsing a record's gradient function, which shows what it will need, and whether it works. */
#ifndef SL_CHANNEL_TAPE_REHEARSAL_H
#define SL_CHANNEL_TAPE_REHEARSAL_H

#include "channel/tape/tape.h"

/* Before the call is derived, and after. They save just what the gradient asks for. */
void sl_record_save_inputs(sl_record *record, const sl_view *inputs);
void sl_record_save_outputs(sl_record *record, const sl_view *outputs);

/* Says why the record cannot be unwound, if it cannot. */
sl_status sl_record_check(sl_record *record);

#endif
