/* The first error wins; a few later ones are kept with it. */
#include "frame/outcome.h"

#include "memory/file.h"

enum {
    MOST_ERRORS = 16
}; /* when every tile of a step fails, a sample says it all */

void sl_outcome_init(sl_outcome *outcome, int64_t deadline, bool (*interrupted)(void *),
                     void *context) {
    *outcome = (sl_outcome){.deadline = deadline,
                            .interrupted = interrupted,
                            .interrupted_context = context,
                            .caller = sl_thread_current(),
                            .next_question = interrupted ? sl_now() + SL_QUESTION_INTERVAL : 0};
    sl_mutex_init(&outcome->lock);
}

static bool record(sl_outcome *outcome, sl_status status, bool only_if_first) {
    sl_lock(&outcome->lock);
    bool kept =
        only_if_first ? !outcome->errors && !outcome->sealed : outcome->error_count < MOST_ERRORS;
    if (kept) {
        outcome->errors = sl_status_join(outcome->errors, status);
        outcome->error_count++;
        atomic_store_explicit(&outcome->stopped, true, memory_order_relaxed);
    }
    sl_unlock(&outcome->lock);
    if (!kept) {
        sl_status_release(status);
    }
    return kept;
}

void sl_outcome_fail(sl_outcome *outcome, sl_status status) {
    if (status) {
        record(outcome, status, false);
    }
}

bool sl_outcome_cancel(sl_outcome *outcome, const char *reason) {
    return record(outcome, sl_fail(SL_CODE_CANCELLED, "%s", reason), true);
}

bool sl_outcome_expire(sl_outcome *outcome) {
    return record(outcome, sl_fail(SL_CODE_DEADLINE, "the run did not end within its timeout"),
                  true);
}

bool sl_outcome_check_clock(sl_outcome *outcome) {
    int64_t now = sl_now();
    if (now >= outcome->deadline) {
        sl_outcome_expire(outcome);
    } else if (outcome->interrupted && sl_thread_is_current(outcome->caller) &&
               now >= outcome->next_question) {
        if (outcome->interrupted(outcome->interrupted_context)) {
            sl_outcome_cancel(outcome, "the run was interrupted");
        }
        outcome->next_question = sl_now() + SL_QUESTION_INTERVAL;
    }
    return sl_outcome_has_error(outcome);
}

sl_status sl_outcome_seal(sl_outcome *outcome) {
    sl_lock(&outcome->lock);
    outcome->sealed = true;
    sl_status errors = outcome->errors;
    sl_unlock(&outcome->lock);
    return errors;
}

void sl_outcome_label(sl_outcome *outcome, const char *label) {
    sl_lock(&outcome->lock);
    outcome->errors = sl_file_blame(label, outcome->errors);
    sl_unlock(&outcome->lock);
}
