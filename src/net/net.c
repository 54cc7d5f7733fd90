/* The life of a chain:
 *
 *     launched -> waits for its parents -> runs its steps --------------------------------> ended
 *                                            \-> scheduled -> (its work) -> waits again -/
 *
 * The first wait passes over parents that the chain's stream can wait for. The second does not, so
 * whoever sees a chain ended knows that all before it have, and whether they failed.
 *
 * Each arrow that is not a plain call goes through the chain's one task. */
#include "net/net.h"

#include "frame/compute.h"
#include "frame/sweep.h"
#include "ops/user.h"

/* A chain in one run. */
typedef struct chain {
    sl_task task; /* whoever holds it may touch `next_parent` and `marker` */
    sl_schedule *schedule;
    union {
        sl_marker *marker;        /* on a device: ends it, and lets other streams wait for it */
        sl_completion completion; /* on the host: what its asynchronous operator is given */
    };
    sl_event done;        /* completed exactly once, also on failure */
    atomic_uint waiting;  /* parents not yet counted off; see sl_net_arrive */
    uint32_t next_parent; /* those before it have ended, or its stream waits for them */
    atomic_uint holds;    /* if it ends later: one for its starter, and one for its work */
    union {
        uint32_t progress; /* on a device: how many of its steps have been queued */
        uint32_t seat;     /* where its asynchronous operator was started */
    };
} chain;

_Static_assert(sizeof(chain) == SL_CHAIN_STATE_BYTES, "each chain has a cache line to itself");

/* One thread's stay inside a schedule. */
struct sl_net {
    sl_schedule *schedule;
    const sl_chain *shapes; /* what the plan says of each chain */
    chain *chains;
    unsigned seat;
    uint32_t device; /* whose chains this thread may run */
    chain *next;     /* to run here; a loop over this keeps the stack flat */
    size_t ended;    /* chains to count off on leaving */
};

static void resume(sl_task *task, unsigned seat);

static uint32_t index_of(const chain *self) {
    return (uint32_t)(self - (const chain *)self->schedule->frame->chains);
}

static const sl_chain *shape_of(const chain *self) {
    return &self->schedule->frame->plan->chains[index_of(self)];
}

static const sl_step *steps_of(const chain *self) {
    return &self->schedule->frame->plan->steps[shape_of(self)->first_step];
}

static sl_device *device_of(const sl_schedule *schedule, uint32_t device) {
    return &schedule->frame->setting->places[device]->device;
}

static bool has_failed(const sl_schedule *schedule) {
    return sl_outcome_has_error(schedule->frame->setting->outcome);
}

static bool has_stopped(const sl_schedule *schedule) {
    return sl_outcome_should_stop(schedule->frame->setting->outcome);
}

static bool ends_later(const sl_plan *plan, const sl_chain *shape) {
    return plan->ends_later &&
           (shape->device != 0 ||
            plan->steps[shape->first_step + shape->step_count - 1].kind == SL_STEP_ASYNC);
}

static void observe(const chain *self, const sl_step *step, unsigned stream, sl_moment moment) {
    if (self->schedule->frame->setting->observer_count > 0) {
        sl_frame_observe(self->schedule->frame, shape_of(self), step, 1, stream, moment);
    }
}

/* Sends a chain's task to its own device's threads. */
static void post(chain *self) {
    self->task.run = resume;
    self->task.owner = self->schedule->frame->setting->owner;
    sl_device_post(device_of(self->schedule, shape_of(self)->device), &self->task);
}

static void end(sl_net *net, chain *self) {
    const sl_executor *executor = net->schedule->executor;
    sl_event_complete(&self->done, !has_failed(net->schedule));
    executor->ended(executor->context, net, (uint32_t)(self - net->chains));
    net->ended++;
}

static void run_on_host(const sl_net *net, const chain *self, const sl_step *step) {
    sl_frame *frame = net->schedule->frame;
    observe(self, step, net->seat, SL_AT_START);
    if (step->kind == SL_STEP_COMPUTE) {
        sl_compute_run(frame, step, NULL, net->seat);
    } else {
        sl_status status = step->user->run(step->user->context, step->operation,
                                           frame->addresses + step->first_operand);
        if (status) {
            sl_frame_fail(frame, step, status);
        }
    }
    observe(self, step, net->seat, SL_AT_END);
}

/* The work of a chain that ends later is over. This may be a driver's thread, or a user's. */
static void drop_work_hold(chain *self) {
    if (atomic_fetch_sub_explicit(&self->holds, 1, memory_order_acq_rel) == 1) {
        post(self);
    }
}

static void finish_operator(sl_completion *completion, sl_status status) {
    chain *self = SL_CONTAINER_OF(completion, chain, completion);
    const sl_step *step = &steps_of(self)[shape_of(self)->step_count - 1];
    sl_frame_fail(self->schedule->frame, step, status);
    observe(self, step, self->seat, SL_AT_END);
    drop_work_hold(self);
}

static bool is_operator_abandoned(sl_completion *completion) {
    return has_stopped(SL_CONTAINER_OF(completion, chain, completion)->schedule);
}

static void start_operator(const sl_net *net, chain *self, const sl_step *step) {
    static const sl_completion_kind kind = {finish_operator, is_operator_abandoned};
    self->completion.kind = &kind;
    atomic_fetch_add_explicit(&self->holds, 1, memory_order_relaxed);
    self->seat = net->seat;
    observe(self, step, net->seat, SL_AT_START);
    step->user->start(step->user->context, step->operation,
                      net->schedule->frame->addresses + step->first_operand, &self->completion);
}

static void run_steps_on_host(const sl_net *net, chain *self, const sl_chain *shape) {
    const sl_step *step = &net->schedule->frame->plan->steps[shape->first_step];
    for (uint32_t i = 0; i < shape->step_count; i++, step++) {
        /* Our own operators watch the clock for themselves, between tiles. */
        if (step->kind == SL_STEP_COMPUTE ? has_failed(net->schedule)
                                          : has_stopped(net->schedule)) {
            return;
        }
        if (step->kind == SL_STEP_ASYNC) {
            start_operator(net, self, step);
        } else if (step->kind == SL_STEP_SWEEP) {
            sl_sweep_run(net->schedule->frame, shape, step->sweep, net->seat);
        } else {
            run_on_host(net, self, step);
        }
    }
}

/* A stream reports on a chain as a whole, so the error names the range of operators that it may
 * have come from. A copy is blamed only if there are none: it carries the name of its reader. */
static void fail_on_stream(const chain *self, sl_status status) {
    const sl_step *first = NULL;
    const sl_step *last = NULL;
    for (const sl_step *step = steps_of(self); step < steps_of(self) + self->progress; step++) {
        if (step->kind == SL_STEP_LAUNCH) {
            first = first ? first : step;
            last = step;
        }
    }
    status = sl_status_within(status, "device \"%s\"", self->marker->stream->device->name);
    if (last != first) {
        status = sl_status_within(status, "or up to node \"%s\"", last->node->name);
    }
    sl_frame_fail(self->schedule->frame, first ? first : steps_of(self), status);
}

static void stream_passed(sl_task *task, unsigned seat) {
    (void)seat;
    chain *self = SL_CONTAINER_OF(task, chain, task);
    const sl_step *steps = steps_of(self);
    sl_stream *stream = self->marker->stream;
    if (self->marker->status) {
        fail_on_stream(self, self->marker->status);
        self->marker->status = SL_OK;
    }
    for (uint32_t i = self->progress; i-- > 0;) { /* innermost first, so that the spans nest */
        observe(self, &steps[i], stream->index, SL_AT_END);
    }
    drop_work_hold(self);
}

static sl_status submit(sl_stream *stream, const sl_step *step, void *const *addresses) {
    if (step->kind == SL_STEP_LAUNCH) {
        return sl_stream_launch(stream, step->operation, addresses);
    }
    return sl_stream_copy(stream,
                          step->kind == SL_STEP_UPLOAD ? SL_HOST_TO_DEVICE : SL_DEVICE_TO_HOST,
                          addresses[1], addresses[0], step->bytes);
}

static void submit_steps_to_stream(const sl_net *net, chain *self, const sl_chain *shape) {
    sl_frame *frame = net->schedule->frame;
    sl_stream *stream = self->marker->stream;
    while (self->progress < shape->step_count && !has_stopped(net->schedule)) {
        const sl_step *step = &steps_of(self)[self->progress++];
        observe(self, step, stream->index, SL_AT_START);
        sl_frame_fail(frame, step, submit(stream, step, frame->addresses + step->first_operand));
    }
    sl_marker_record(self->marker);
    atomic_fetch_add_explicit(&self->holds, 1, memory_order_relaxed);
    self->task.run = stream_passed;
    sl_marker_place(self->marker, &self->task);
}

static void parent_ended(sl_task *task, unsigned seat) {
    (void)seat;
    post(SL_CONTAINER_OF(task, chain, task));
}

/* Whether a chain's stream can be left to wait for a parent, which has not ended. */
static bool stream_can_wait_for(const chain *self, const chain *parent) {
    return shape_of(self)->device != 0 && shape_of(self)->device == shape_of(parent)->device &&
           sl_event_query(&self->done) == SL_EVENT_INITIAL &&
           sl_event_query(&parent->done) != SL_EVENT_INITIAL && parent->marker &&
           parent->marker->recorded;
}

/* False if the chain now waits on a parent's event, and is no longer this thread's to touch. */
static bool await_parents(const sl_net *net, chain *self, const sl_chain *shape) {
    for (; self->next_parent < shape->parent_count; self->next_parent++) {
        chain *parent = &net->chains[shape->parents[self->next_parent]];
        if (sl_event_query(&parent->done) >= SL_EVENT_SUCCEEDED ||
            stream_can_wait_for(self, parent)) {
            continue;
        }
        self->task.run = parent_ended;
        if (sl_event_await(&parent->done, &self->task)) {
            return false;
        }
    }
    return true;
}

static sl_stream *pick_stream(const chain *self, const sl_chain *shape) {
    sl_device *device = device_of(self->schedule, shape->device);
    for (uint32_t i = 0; i < shape->step_count; i++) {
        if (steps_of(self)[i].kind != SL_STEP_UPLOAD) {
            return sl_device_pick_stream(device);
        }
    }
    return sl_device_pick_upload_stream(device);
}

/* Picks a stream, and has it wait for the parents that are still on theirs. */
static sl_status enter_stream(const sl_net *net, chain *self, const sl_chain *shape) {
    sl_stream *stream = pick_stream(self, shape);
    SL_TRY(sl_marker_take(stream, &self->marker));
    for (uint32_t i = 0; i < shape->parent_count; i++) {
        const chain *parent = &net->chains[shape->parents[i]];
        if (sl_event_query(&parent->done) == SL_EVENT_SCHEDULED) {
            SL_TRY(sl_stream_wait(stream, parent->marker));
        }
    }
    return SL_OK;
}

/* The starter's hold keeps the chain from ending before the executor has heard it scheduled. */
static void run_to_end_later(sl_net *net, chain *self, const sl_chain *shape) {
    const sl_executor *executor = net->schedule->executor;
    atomic_store_explicit(&self->holds, 1, memory_order_relaxed);
    self->next_parent = 0;
    if (shape->device == 0) {
        run_steps_on_host(net, self, shape);
    } else if (!has_stopped(net->schedule)) {
        sl_frame_fail(net->schedule->frame, steps_of(self), enter_stream(net, self, shape));
        if (self->marker) {
            submit_steps_to_stream(net, self, shape);
        }
    }
    sl_event_schedule(&self->done);
    if (executor->scheduled) {
        executor->scheduled(executor->context, net, index_of(self));
    }
    if (atomic_fetch_sub_explicit(&self->holds, 1, memory_order_acq_rel) == 1 &&
        await_parents(net, self, shape)) {
        end(net, self);
    }
}

static void run_chain(sl_net *net, chain *self) {
    const sl_chain *shape = &net->shapes[self - net->chains];
    if (!await_parents(net, self, shape)) {
        return;
    }
    if (!ends_later(net->schedule->frame->plan, shape)) {
        run_steps_on_host(net, self, shape);
        end(net, self);
    } else if (sl_event_query(&self->done) == SL_EVENT_INITIAL) {
        run_to_end_later(net, self, shape);
    } else {
        end(net, self);
    }
}

static sl_net enter(sl_schedule *schedule, uint32_t device, unsigned seat) {
    atomic_fetch_add_explicit(&schedule->unsettled, 1, memory_order_relaxed);
    return (sl_net){.schedule = schedule,
                    .shapes = schedule->frame->plan->chains,
                    .chains = schedule->frame->chains,
                    .seat = seat,
                    .device = device};
}

/* Runs whatever has been left to this thread. The last to leave ends the schedule. */
static void leave(sl_net *net) {
    for (chain *next; (next = net->next);) {
        net->next = NULL;
        run_chain(net, next);
    }
    sl_schedule *schedule = net->schedule;
    size_t share = net->ended + 1;
    if (atomic_fetch_sub_explicit(&schedule->unsettled, share, memory_order_acq_rel) > share) {
        return;
    }
    const sl_plan *plan = schedule->frame->plan;
    for (size_t i = 0; plan->ends_later && i < plan->chain_count; i++) {
        if (net->shapes[i].device != 0) {
            sl_marker_return(net->chains[i].marker);
        }
    }
    if (net->seat == SL_NO_SEAT) {
        sl_pool_submit(schedule->frame->pool, schedule->done);
    } else {
        schedule->done->run(schedule->done, net->seat);
    }
}

static void resume(sl_task *task, unsigned seat) {
    chain *self = SL_CONTAINER_OF(task, chain, task);
    sl_net net = enter(self->schedule, shape_of(self)->device, seat);
    net.next = self;
    leave(&net);
}

void sl_schedule_start(sl_schedule *schedule, unsigned seat) {
    const sl_plan *plan = schedule->frame->plan;
    atomic_init(&schedule->unsettled, plan->chain_count);
    sl_net net = enter(schedule, 0, seat);
    for (size_t i = 0; i < plan->chain_count; i++) {
        net.chains[i] = (chain){.schedule = schedule, .waiting = plan->chains[i].parent_count};
    }
    if (plan->chain_count > 0) {
        schedule->executor->start(schedule->executor->context, &net);
    }
    leave(&net);
}

uint32_t sl_net_chain_count(const sl_net *net) {
    return (uint32_t)net->schedule->frame->plan->chain_count;
}

const uint32_t *sl_net_parents(const sl_net *net, uint32_t index, uint32_t *count) {
    *count = net->shapes[index].parent_count;
    return net->shapes[index].parents;
}

const uint32_t *sl_net_children(const sl_net *net, uint32_t index, uint32_t *count) {
    *count = net->shapes[index].child_count;
    return net->shapes[index].children;
}

bool sl_net_arrive(sl_net *net, uint32_t index) {
    atomic_uint *waiting = &net->chains[index].waiting;
    /* The last parent has nobody to race with, so it need not write. */
    return atomic_load_explicit(waiting, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(waiting, 1, memory_order_acq_rel) == 1;
}

bool sl_net_can_start_early(const sl_net *net, uint32_t parent, uint32_t child) {
    const sl_schedule *schedule = net->schedule;
    if (!ends_later(schedule->frame->plan, &net->shapes[parent])) {
        return false;
    }
    uint32_t device = net->shapes[child].device;
    return schedule->queue_ahead || (device == net->shapes[parent].device &&
                                     sl_device_streams_can_wait(device_of(schedule, device)));
}

void sl_net_launch(sl_net *net, uint32_t index) {
    if (!net->next && net->shapes[index].device == net->device) {
        net->next = &net->chains[index];
    } else {
        post(&net->chains[index]);
    }
}
