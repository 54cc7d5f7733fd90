/* sluice bench --sweep: latency and peak RSS over a ladder of budgets. */
#ifndef SLUICE_CLI_SWEEP_H
#define SLUICE_CLI_SWEEP_H

#include "options.h"

outcome sweep(const command_line *line);

#endif
