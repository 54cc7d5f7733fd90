/* Sluice, an asynchronous tensor runtime. This header brings in the whole API. */
#ifndef SLUICE_SLUICE_H
#define SLUICE_SLUICE_H

#include "sluice/model.h"
#include "sluice/runtime.h"
#include "sluice/status.h"
#include "sluice/value.h"

#endif
