/* What each command does. */
#ifndef SL_CHANNEL_COMMANDS_H
#define SL_CHANNEL_COMMANDS_H

#include "channel/queue.h"

/* It cannot fail: an error goes to the cell, or else waits for a sync. May unlock. */
void sl_command_run(sl_channel *channel, const sl_command *command);

#endif
