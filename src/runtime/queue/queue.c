/* Admission by priority, under a cap, and as the gate allows. A run is inside the gate exactly
 * while it is active. */
#include "runtime/queue/queue.h"

#include "runtime/queue/request.h"
#include "runtime/run/run.h"

static sl_run *run_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_run, link);
}

/* Steps through the waiting runs and then the active ones, from NULL to NULL. */
static sl_run *run_after(sl_queue *queue, const sl_run *run) {
    SL_ASSERT_HELD(&queue->runtime->lock);
    sl_link *link = run ? run->link.next : queue->waiting.next;
    link = link == &queue->waiting ? queue->active.next : link;
    return link == &queue->active ? NULL : run_of(link);
}

static void make_active(sl_queue *queue, sl_run *run) {
    SL_ASSERT_HELD(&queue->runtime->lock);
    queue->waiting_count -= run->phase == SL_RUN_WAITING;
    sl_link_remove(&run->link);
    sl_link_insert_before(&queue->active, &run->link);
    queue->active_count++;
    run->phase = SL_RUN_ACTIVE;
    sl_gate_enter(&queue->runtime->gate, &run->ticket);
}

static void start(sl_queue *queue, sl_run *run) {
    make_active(queue, run);
    sl_pool_submit(&queue->runtime->pool, &run->first);
}

/* Keeps a run from starting, unless it has. An active one may still be waiting for a seat. */
static bool hold_back(sl_queue *queue, sl_run *run) {
    SL_ASSERT_HELD(&queue->runtime->lock);
    return run->phase == SL_RUN_WAITING ||
           (run->phase == SL_RUN_ACTIVE && sl_pool_withdraw(&queue->runtime->pool, &run->first));
}

/* A run that has been held back has nothing to undo, so it ends without needing a seat. Returns
 * with the lock released; the run may be gone by then. */
static void end_unstarted_and_unlock(sl_queue *queue, sl_run *run) {
    sl_queue_remove(queue, run);
    sl_unlock(&queue->runtime->lock);
    sl_run_end(run);
}

static sl_run *hold_back_one_that_has_stopped(sl_queue *queue) {
    for (sl_run *run = NULL; (run = run_after(queue, run));) {
        if (atomic_load(&run->outcome.stopped) && hold_back(queue, run)) {
            return run;
        }
    }
    return NULL;
}

/* Unlocks meanwhile. */
static void end_those_stopped_before_starting(sl_queue *queue) {
    for (sl_run *run; (run = hold_back_one_that_has_stopped(queue));) {
        end_unstarted_and_unlock(queue, run);
        sl_lock(&queue->runtime->lock);
    }
}

static bool has_room(const sl_queue *queue) {
    return queue->active_count < queue->runtime->max_active;
}

static bool can_start(const sl_queue *queue, const sl_run *run) {
    return run->model->state != SL_MODEL_LOADING &&
           sl_gate_may_enter(&queue->runtime->gate, &run->ticket);
}

static void start_those_whose_turn_it_is(sl_queue *queue) {
    for (sl_link *link = queue->waiting.next; link != &queue->waiting && has_room(queue);) {
        sl_run *run = run_of(link);
        link = link->next;
        if (can_start(queue, run)) {
            start(queue, run);
        }
    }
}

/* Fails the runs whose deadline has passed, and sets the alarm for the next. */
static void expire(sl_queue *queue, int64_t now) {
    queue->next_deadline = SL_NEVER;
    for (sl_run *run = NULL; (run = run_after(queue, run));) {
        if (run->outcome.deadline <= now) {
            sl_outcome_expire(&run->outcome);
        } else {
            queue->next_deadline = sl_min(queue->next_deadline, run->outcome.deadline);
        }
    }
    sl_worker_set_alarm(queue->worker, &queue->alarm, queue->next_deadline);
}

static void look_over(sl_queue *queue, bool was_posted) {
    sl_mutex *lock = &queue->runtime->lock;
    sl_lock(lock);
    queue->review_posted &= !was_posted;
    int64_t now = sl_now();
    if (now >= queue->next_deadline) {
        expire(queue, now);
        end_those_stopped_before_starting(queue);
    }
    start_those_whose_turn_it_is(queue);
    sl_unlock(lock);
}

static void on_review(sl_task *task, unsigned seat) {
    (void)seat;
    look_over(SL_CONTAINER_OF(task, sl_queue, review), true);
}

static void on_alarm(sl_task *task, unsigned seat) {
    (void)seat;
    look_over(SL_CONTAINER_OF(task, sl_queue, alarm), false);
}

void sl_queue_init(sl_queue *queue, sl_runtime *runtime, sl_worker *worker) {
    *queue = (sl_queue){.runtime = runtime,
                        .worker = worker,
                        .next_deadline = SL_NEVER,
                        .review.run = on_review,
                        .alarm.run = on_alarm};
    sl_link_init(&queue->waiting);
    sl_link_init(&queue->active);
}

void sl_queue_review(sl_queue *queue) {
    SL_ASSERT_HELD(&queue->runtime->lock);
    if (queue->waiting_count > 0 && has_room(queue) && !queue->review_posted) {
        queue->review_posted = true;
        sl_worker_post(queue->worker, &queue->review);
    }
}

static bool goes_before(const sl_run *a, const sl_run *b) {
    return a->turn != b->turn ? a->turn < b->turn : a->setting.run_id < b->setting.run_id;
}

static void make_waiting(sl_queue *queue, sl_run *run) {
    queue->active_count -= run->phase == SL_RUN_ACTIVE;
    sl_link_remove(&run->link);
    sl_link *place = &queue->waiting;
    while (place->previous != &queue->waiting && goes_before(run, run_of(place->previous))) {
        place = place->previous;
    }
    sl_link_insert_before(place, &run->link);
    queue->waiting_count++;
    run->phase = SL_RUN_WAITING;
    if (run->outcome.deadline < queue->next_deadline) {
        queue->next_deadline = run->outcome.deadline;
        sl_worker_set_alarm(queue->worker, &queue->alarm, queue->next_deadline);
    }
    sl_queue_review(queue);
}

static bool entered_before(const sl_run *a, const sl_run *b) {
    return a->ticket.number < b->ticket.number;
}

/* Runs that have been admitted but have no seat yet go back to waiting, if `run` precedes them. */
static void make_way_for(sl_queue *queue, const sl_run *run,
                         bool (*precedes)(const sl_run *a, const sl_run *b)) {
    for (sl_link *link = queue->active.next; link != &queue->active;) {
        sl_run *other = run_of(link);
        link = link->next;
        if (!other->ticket.has_stepped_back && precedes(run, other) && hold_back(queue, other)) {
            sl_gate_leave(&queue->runtime->gate, &other->ticket);
            make_waiting(queue, other);
        }
    }
}

static sl_status check_acceptable(sl_queue *queue, const sl_run *run, bool goes_at_once) {
    const sl_runtime *runtime = queue->runtime;
    if (run->model->closed) {
        return sl_fail(SL_CODE_STATE, "the model has been closed");
    }
    /* Those for whom there is room are only on their way through, or wait for memory. */
    size_t room = runtime->max_active - sl_size_min(queue->active_count, runtime->max_active);
    if (queue->waiting_count >= runtime->max_waiting + room) {
        return sl_fail(SL_CODE_BUSY, "the queue is full: %zu runs are waiting",
                       queue->waiting_count);
    }
    /* It may also send back to waiting a run that has no seat, though only if it is more urgent. */
    bool needs_worker = !goes_at_once;
    SL_EACH_LINK(link, &queue->active) {
        needs_worker |= run->priority < run_of(link)->priority;
    }
    return needs_worker ? sl_worker_start(queue->worker) : SL_OK;
}

static void wake_for_memory(sl_ticket *ticket) {
    sl_queue_review(SL_CONTAINER_OF(ticket, sl_run, ticket)->queue);
}

sl_status sl_queue_accept(sl_queue *queue, sl_run *run, bool *admitted) {
    sl_runtime *runtime = queue->runtime;
    sl_ticket_init(&run->ticket, wake_for_memory);
    sl_lock(&runtime->lock);
    *admitted =
        run->is_blocking && queue->waiting_count == 0 && has_room(queue) && can_start(queue, run);
    sl_status status = check_acceptable(queue, run, *admitted);
    status = status ? status : sl_requests_accept(runtime);
    if (!status) {
        run->setting.run_id = ++runtime->last_run_id;
        /* Ageing needs no clock later on: a run's turn is its arrival, put off by its priority. So
         * it is passed only by those that arrive within `ageing` for each step of urgency. */
        run->turn = sl_now() + (__int128)run->priority * runtime->ageing;
        run->model->references++;
        run->model->busy++;
        make_way_for(queue, run, goes_before);
        if (*admitted) {
            make_active(queue, run);
        } else {
            make_waiting(queue, run);
        }
    }
    sl_unlock(&runtime->lock);
    return status;
}

bool sl_queue_step_back(sl_queue *queue, sl_run *run) {
    sl_runtime *runtime = queue->runtime;
    sl_lock(&runtime->lock);
    bool waits = !sl_gate_has_been_alone(&runtime->gate, &run->ticket);
    if (waits) {
        sl_outcome_fail(&run->outcome, sl_worker_start(queue->worker));
    }
    /* Whoever stopped it found it active, and left it to end by itself. */
    waits = waits && !sl_outcome_has_error(&run->outcome);
    if (waits) {
        make_waiting(queue, run);
        sl_gate_step_back(&runtime->gate, &run->ticket);
        make_way_for(queue, run, entered_before);
    } else {
        sl_gate_keep(&runtime->gate, &run->ticket); /* for its last try */
    }
    sl_unlock(&runtime->lock);
    return waits;
}

void sl_queue_remove(sl_queue *queue, sl_run *run) {
    SL_ASSERT_HELD(&queue->runtime->lock);
    queue->waiting_count -= run->phase == SL_RUN_WAITING;
    queue->active_count -= run->phase == SL_RUN_ACTIVE;
    sl_link_remove(&run->link);
    run->phase = SL_RUN_ENDING;
    sl_gate_leave(&queue->runtime->gate, &run->ticket);
    sl_queue_review(queue);
}

bool sl_queue_cancel(sl_queue *queue, sl_run *run, const char *reason) {
    bool cancelled = sl_outcome_cancel(&run->outcome, reason);
    sl_lock(&queue->runtime->lock);
    if (hold_back(queue, run)) {
        end_unstarted_and_unlock(queue, run);
    } else {
        sl_unlock(&queue->runtime->lock);
    }
    return cancelled;
}

void sl_queue_cancel_all(sl_queue *queue) {
    sl_mutex *lock = &queue->runtime->lock;
    sl_lock(lock);
    /* All at once, so that none gets to start. */
    for (sl_run *run = NULL; (run = run_after(queue, run));) {
        sl_outcome_cancel(&run->outcome, "the Runtime was stopped");
    }
    end_those_stopped_before_starting(queue);
    sl_unlock(lock);
}
