/* Sluice, an asynchronous tensor runtime. This header brings in the whole API. */
#ifndef SLUICE_SLUICE_H
#define SLUICE_SLUICE_H

#include "sluice/buffer.h"
#include "sluice/builder.h"
#include "sluice/channel.h"
#include "sluice/checkpoint.h"
#include "sluice/device.h"
#include "sluice/executor.h"
#include "sluice/gradient.h"
#include "sluice/inquiry.h"
#include "sluice/lifetime.h"
#include "sluice/model.h"
#include "sluice/module.h"
#include "sluice/observer.h"
#include "sluice/operator.h"
#include "sluice/run.h"
#include "sluice/runtime.h"
#include "sluice/status.h"
#include "sluice/trace.h"
#include "sluice/value.h"
#include "sluice/version.h"

#endif
