/* The interrupter's thread, and each of its means. */
#include "faults/interruptions.h"

#include <signal.h>

#include "faults/faults.h"
#include "support/eager.h"

const char *const means_names[MEANS_COUNT] = {"cancel",  "evict", "close",    "release",
                                              "abandon", "stop",  "teardown", "kill"};

static const target targets_of[MEANS_COUNT] = {TARGET_RUN,     TARGET_MODEL,   TARGET_CHANNEL,
                                               TARGET_CHANNEL, TARGET_CHANNEL, TARGET_RUNTIME,
                                               TARGET_RUNTIME, TARGET_SAVE};

static struct {
    means how;
    long nth;
    atomic_bool is_armed;
    atomic_long moments;
    _Atomic(void *) targets[TARGET_COUNT];
    pthread_t thread;
    latch started;

    pthread_mutex_t lock; /* held while a target is acted on, and for what follows */
    bool is_channel_idle, is_release_due;
} the = {.started = LATCH_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static void evict(sl_model *model) {
    answer evicted = ANSWER_INITIALIZER;
    MUST(sl_model_evict(model, answer_record, &evicted));
    REQUIRE(answer_await(&evicted) == SL_CODE_OK);
}

static void release_channel(void *channel) {
    sl_channel_release(channel);
}

static void release_if_due(void) {
    if (!the.is_release_due || !the.is_channel_idle) {
        return;
    }
    the.is_release_due = false;
    sl_channel *channel = atomic_exchange(&the.targets[TARGET_CHANNEL], NULL);
    if (the.how == MEANS_RELEASE) {
        release_channel(channel);
        return;
    }
    static char byte;
    sl_buffer *buffer = NULL;
    MUST(sl_buffer_wrap(the.targets[TARGET_RUNTIME], 0, &byte, 1, release_channel, channel,
                        &buffer));
    sl_buffer_release(buffer);
}

static void act_on(void *handle) {
    switch (the.how) {
    case MEANS_CANCEL: sl_run_cancel(handle); break;
    case MEANS_EVICT: evict(handle); break;
    case MEANS_CLOSE: MUST(sl_channel_close(handle)); break;
    case MEANS_STOP: MUST(sl_runtime_stop(handle, SL_STOP_CANCEL, NULL, NULL)); break;
    case MEANS_TEARDOWN: sl_teardown(); break;
    case MEANS_KILL: REQUIRE(raise(SIGKILL) == 0); break;
    default: the.is_release_due = true; release_if_due();
    }
}

static void *interrupt(void *unused) {
    pthread_setname_np(pthread_self(), "interrupter");
    latch_raise(&the.started);
    pthread_mutex_lock(&the.lock);
    void *handle = the.targets[targets_of[the.how]];
    if (handle) {
        act_on(handle);
    }
    pthread_mutex_unlock(&the.lock);
    return unused;
}

void interruption_note_moment(void) {
    if (the.is_armed && the.targets[targets_of[the.how]] && ++the.moments == the.nth) {
        REQUIRE(pthread_create(&the.thread, NULL, interrupt, NULL) == 0);
        latch_raise(&the.started);
        latch_await(&the.started, 2);
        await_threads_asleep("interrupter");
    }
}

void interruption_arm(means how, long nth) {
    the.how = how;
    the.nth = nth;
    the.is_armed = true;
    fault_watch(interruption_note_moment);
}

long interruption_disarm(void) {
    the.is_armed = false;
    long moments = atomic_exchange(&the.moments, the.nth); /* so that no latecomer is the Nth */
    if (the.nth > 0 && moments >= the.nth) {
        latch_await(&the.started, 2);
        pthread_join(the.thread, NULL);
    }
    return moments;
}

bool interruption_is_armed(void) {
    return the.is_armed;
}

void target_offer(target which, void *handle) {
    the.targets[which] = handle;
}

void *target_withdraw(target which) {
    pthread_mutex_lock(&the.lock);
    void *handle = atomic_exchange(&the.targets[which], NULL);
    the.is_release_due &= which != TARGET_CHANNEL;
    pthread_mutex_unlock(&the.lock);
    return handle;
}

void target_let_go_of_channel(void) {
    pthread_mutex_lock(&the.lock);
    the.is_channel_idle = true;
    release_if_due();
    pthread_mutex_unlock(&the.lock);
}

sl_status target_take_back_channel(sl_status status) {
    pthread_mutex_lock(&the.lock);
    the.is_channel_idle = false;
    bool has_gone = !the.targets[TARGET_CHANNEL];
    pthread_mutex_unlock(&the.lock);
    return has_gone && !status ? sl_status_create(SL_CODE_CANCELLED, "the channel has gone")
                               : status;
}
