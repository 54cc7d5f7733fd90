/* Charges and refunds against a limit. */
#include "memory/ledger.h"

#include "base/size.h"

static _Thread_local bool never_waits;

void sl_ledger_init(sl_ledger *ledger, size_t limit) {
    sl_mutex_init(&ledger->lock);
    sl_condition_init(&ledger->released);
    ledger->balance = (sl_balance){.limit = limit};
}

sl_balance sl_ledger_balance(sl_ledger *ledger) {
    sl_lock(&ledger->lock);
    sl_balance balance = ledger->balance;
    sl_unlock(&ledger->lock);
    return balance;
}

sl_status sl_ledger_set_limit(sl_ledger *ledger, size_t limit) {
    sl_balance *balance = &ledger->balance;
    sl_lock(&ledger->lock);
    while (balance->used > limit && balance->used - balance->releasing <= limit) {
        sl_wait(&ledger->released, &ledger->lock, SL_NEVER);
    }
    size_t used = balance->used;
    if (used <= limit) {
        balance->limit = limit;
        balance->peak = balance->peak > limit ? used : balance->peak;
        sl_wake_all(&ledger->released);
    }
    sl_unlock(&ledger->lock);
    return used <= limit ? SL_OK
                         : sl_fail_budget(used, "%s cannot be given back", sl_size_text(used).text);
}

static bool charge_if_room(sl_ledger *ledger, size_t bytes, size_t ceiling) {
    SL_ASSERT_HELD(&ledger->lock);
    sl_balance *balance = &ledger->balance;
    ceiling = sl_size_min(ceiling, balance->limit);
    if (balance->used > ceiling || bytes > ceiling - balance->used) {
        return false;
    }
    balance->used += bytes;
    balance->peak = sl_size_max(balance->peak, balance->used);
    return true;
}

bool sl_ledger_try_charge(sl_ledger *ledger, size_t bytes, size_t ceiling) {
    sl_lock(&ledger->lock);
    bool charged = charge_if_room(ledger, bytes, ceiling);
    sl_unlock(&ledger->lock);
    return charged;
}

sl_status sl_ledger_charge(sl_ledger *ledger, size_t bytes) {
    const sl_balance *balance = &ledger->balance;
    sl_status status = SL_OK;
    sl_lock(&ledger->lock);
    while (!status && !charge_if_room(ledger, bytes, SIZE_MAX)) {
        size_t lasting = balance->used - (never_waits ? 0 : balance->releasing);
        if (bytes <= balance->limit - lasting) {
            sl_wait(&ledger->released, &ledger->lock, SL_NEVER);
        } else {
            size_t needed = bytes > SIZE_MAX - lasting ? SIZE_MAX : lasting + bytes;
            status = sl_fail_budget(needed, "needs at least %s; the memory limit is %s",
                                    sl_size_text(needed).text, sl_size_text(balance->limit).text);
        }
    }
    sl_unlock(&ledger->lock);
    return status;
}

static void refund(sl_ledger *ledger, size_t bytes, size_t releasing) {
    sl_lock(&ledger->lock);
    assert(bytes <= ledger->balance.used && releasing <= ledger->balance.releasing);
    ledger->balance.used -= bytes;
    ledger->balance.releasing -= releasing;
    sl_wake_all(&ledger->released);
    sl_unlock(&ledger->lock);
}

void sl_ledger_refund(sl_ledger *ledger, size_t bytes) {
    refund(ledger, bytes, 0);
}

void sl_ledger_begin_release(sl_ledger *ledger, size_t bytes) {
    sl_lock(&ledger->lock);
    ledger->balance.releasing += bytes;
    sl_unlock(&ledger->lock);
}

void sl_ledger_end_release(sl_ledger *ledger, size_t bytes) {
    refund(ledger, bytes, bytes);
}

void sl_ledger_never_wait_here(void) {
    never_waits = true;
}

void sl_ledger_after_fork(sl_ledger *ledger) {
    SL_ASSERT_HELD(&ledger->lock);
    sl_condition_init(&ledger->released);
    ledger->balance.used -= ledger->balance.releasing;
    ledger->balance.releasing = 0;
}
