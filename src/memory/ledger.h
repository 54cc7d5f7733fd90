/* The one place that counts a device's memory. */
#ifndef SL_MEMORY_LEDGER_H
#define SL_MEMORY_LEDGER_H

#include "base/os/thread.h"

typedef struct sl_balance {
    size_t limit;     /* SIZE_MAX for none */
    size_t used;      /* never above the limit */
    size_t peak;      /* likewise: it starts again when the limit goes below it */
    size_t releasing; /* the part of `used` that is only waiting for a stream */
} sl_balance;

typedef struct sl_ledger {
    sl_mutex lock; /* guards `balance`; no other lock is taken inside it */
    sl_condition released;
    sl_balance balance;
} sl_ledger;

void sl_ledger_init(sl_ledger *ledger, size_t limit);
sl_balance sl_ledger_balance(sl_ledger *ledger);

/* Fails if more than `limit` is in use, once pending releases have ended. */
sl_status sl_ledger_set_limit(sl_ledger *ledger, size_t limit);

/* Charges `bytes` if they fit now, both under the limit and under `ceiling`. */
bool sl_ledger_try_charge(sl_ledger *ledger, size_t bytes, size_t ceiling);

/* Charges `bytes`, waiting for pending releases if those would make room. */
sl_status sl_ledger_charge(sl_ledger *ledger, size_t bytes);
void sl_ledger_refund(sl_ledger *ledger, size_t bytes);

/* Charged bytes start to wait for a stream; then they are refunded. */
void sl_ledger_begin_release(sl_ledger *ledger, size_t bytes);
void sl_ledger_end_release(sl_ledger *ledger, size_t bytes);

/* Marks the calling thread as one that ends releases, and so must never wait for them. */
void sl_ledger_never_wait_here(void);

/* With the lock held since before the fork: the parent's pending releases will never end here. */
void sl_ledger_after_fork(sl_ledger *ledger);

#endif
