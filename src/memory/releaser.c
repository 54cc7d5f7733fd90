/* Deferred freeing, driven by stream markers. */
#include "memory/releaser.h"

typedef struct sl_use {
    struct sl_use *next;
    sl_held *held;
    sl_marker *marker; /* taken at the first use, placed at the release */
    sl_task reached;
} use;

void sl_releaser_init(sl_releaser *releaser, sl_allocator *allocator) {
    sl_worker_init(&releaser->worker, "sluice-release");
    releaser->allocator = allocator;
    sl_mutex_init(&releaser->lock);
    sl_condition_init(&releaser->drained);
    releaser->pending = 0;
}

bool sl_releaser_drain(sl_releaser *releaser, int64_t deadline) {
    sl_lock(&releaser->lock);
    while (releaser->pending > 0 && sl_wait(&releaser->drained, &releaser->lock, deadline)) {
    }
    bool drained = releaser->pending == 0;
    sl_unlock(&releaser->lock);
    return drained;
}

static void free_use(sl_releaser *releaser, use *ended) {
    sl_marker_return(ended->marker);
    sl_release(releaser->allocator, ended, sizeof *ended);
}

static void dispose_now(sl_task *task, unsigned seat) {
    (void)seat;
    sl_held *held = SL_CONTAINER_OF(task, sl_held, task);
    sl_releaser *releaser = held->releaser;
    sl_ledger *ledger = held->ledger;
    size_t charged = held->charged;
    while (held->uses) {
        use *ended = held->uses;
        held->uses = ended->next;
        free_use(releaser, ended);
    }
    held->dispose(held);
    sl_ledger_end_release(ledger, charged);

    sl_lock(&releaser->lock);
    if (--releaser->pending == 0) {
        sl_wake_all(&releaser->drained);
    }
    sl_unlock(&releaser->lock);
}

static void dispose_on_own_thread(sl_task *task, unsigned seat) {
    sl_ledger_never_wait_here(); /* a deleter may allocate */
    dispose_now(task, seat);
}

static void count_down(sl_held *held) {
    if (atomic_fetch_sub_explicit(&held->waiting, 1, memory_order_acq_rel) > 1) {
        return;
    }
    sl_worker *worker = &held->releaser->worker;
    held->task.run = dispose_on_own_thread;
    /* It was started with the memory, so only a fork or a shutdown can have taken it away. */
    if (!sl_worker_start_and_post(worker, &held->task)) {
        dispose_now(&held->task, SL_NO_SEAT);
    }
}

static void stream_passed(sl_task *task, unsigned seat) {
    (void)seat;
    use *passed = SL_CONTAINER_OF(task, use, reached);
    sl_marker_leave_error(passed->marker);
    count_down(passed->held);
}

sl_status sl_held_init(sl_held *held, sl_releaser *releaser, sl_ledger *ledger, size_t charged,
                       void (*dispose)(sl_held *)) {
    *held = (sl_held){.releaser = releaser,
                      .ledger = ledger,
                      .charged = charged,
                      .dispose = dispose,
                      .waiting = 1};
    return sl_worker_start(&releaser->worker);
}

/* Adds `added`, which may be NULL, unless the stream has a use. Says whether it had. */
static bool find_or_add(sl_held *held, const sl_stream *stream, use *added) {
    sl_lock(&held->releaser->lock);
    use *found = held->uses;
    while (found && found->marker->stream != stream) {
        found = found->next;
    }
    if (!found && added) {
        added->next = held->uses;
        held->uses = added;
    }
    sl_unlock(&held->releaser->lock);
    return found != NULL;
}

sl_status sl_held_use(sl_held *held, sl_stream *stream) {
    if (find_or_add(held, stream, NULL)) {
        return SL_OK;
    }
    use *added = NULL;
    SL_TRY(sl_allocate(held->releaser->allocator, sizeof *added, &added));
    *added = (use){.held = held, .reached.run = stream_passed};
    sl_status status = sl_marker_take(stream, &added->marker);
    if (status || find_or_add(held, stream, added)) {
        free_use(held->releaser, added);
    }
    return status;
}

void sl_held_release(sl_held *held) {
    sl_releaser *releaser = held->releaser;
    sl_ledger_begin_release(held->ledger, held->charged);
    sl_lock(&releaser->lock);
    releaser->pending++;
    use *uses = held->uses;
    sl_unlock(&releaser->lock);

    for (use *each = uses; each; each = each->next) {
        atomic_fetch_add_explicit(&held->waiting, 1, memory_order_relaxed);
        sl_marker_place(each->marker, &each->reached);
    }
    count_down(held);
}
