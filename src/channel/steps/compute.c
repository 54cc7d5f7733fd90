/* The calling thread visits the pool as a guest, so it counts against `threads` like any other. */
#include "channel/steps/compute.h"

#include "channel/channel.h"
#include "channel/remote.h"
#include "ops/user.h"
#include "task/signal.h"

/* On the stack of the thread that waits for it. */
typedef struct visit {
    const sl_computation *what;
    const sl_work *work; /* how the region is cut */
    const sl_region *region;
    size_t tile_count;
    _Atomic(sl_status) error; /* the first */

    sl_channel *channel;
    sl_task task;
    sl_guest guest;
    sl_completion completion;
    sl_signal finished; /* an asynchronous operator has */
} visit;

static void fail(visit *self, sl_status status) {
    sl_status none = SL_OK;
    if (status && !atomic_compare_exchange_strong(&self->error, &none, status)) {
        sl_status_release(status);
    }
}

static sl_status run_region(const sl_computation *what, sl_job *job, unsigned seat) {
    const sl_routine *routine = what->routine;
    job->call = &routine->call;
    job->inputs = (const void *const *)what->addresses;
    job->outputs = what->addresses + routine->call.input_count;
    job->scratch = what->scratch ? what->scratch + sl_scratch_bytes(routine, seat) : NULL;
    job->draw = what->draw;
    return routine->call.op->run(job);
}

static void run_tile(void *context, size_t index, unsigned seat) {
    visit *self = context;
    sl_job job = {0};
    if (!atomic_load_explicit(&self->error, memory_order_relaxed) &&
        sl_work_tile(self->work, self->region, index, &job.region)) {
        fail(self, run_region(self->what, &job, seat));
    }
}

static void run_flat(const sl_routine *routine, void *const *addresses) {
    const sl_formula *formula = &routine->formula;
    const sl_kernels *kernels = routine->call.kernels;
    float *result = addresses[routine->call.input_count];
    if (formula->function < SL_BINARY_COUNT) {
        kernels->binary(formula->function, result, addresses[formula->a], routine->steps[0],
                        addresses[formula->b], routine->steps[1], routine->flat_count);
    } else {
        kernels->unary(formula->function, result, addresses[formula->a], routine->flat_count,
                       formula->alpha, formula->beta);
    }
}

sl_status sl_computation_run_here(const sl_computation *what) {
    const sl_routine *routine = what->routine;
    if (routine->flat_count) {
        run_flat(routine, what->addresses);
        return SL_OK;
    }
    sl_job job = {.region = routine->whole};
    for (size_t i = 0; i < routine->tile_count; i++) {
        if (routine->tile_count == 1 ||
            sl_work_tile(&routine->work, &routine->whole, i, &job.region)) {
            SL_TRY(run_region(what, &job, 0));
        }
    }
    return SL_OK;
}

static void finish(sl_completion *completion, sl_status status) {
    visit *self = SL_CONTAINER_OF(completion, visit, completion);
    fail(self, status);
    sl_signal_raise(&self->finished);
}

static bool is_abandoned(sl_completion *completion) {
    return atomic_load(SL_CONTAINER_OF(completion, visit, completion)->channel->host.cancelling);
}

static void run_on_seat(sl_task *task, unsigned seat) {
    visit *self = SL_CONTAINER_OF(task, visit, task);
    sl_pool *pool = self->channel->host.pool;
    const sl_computation *what = self->what;
    const sl_operator *user = sl_user_op_definition(what->routine->call.op);
    if (user && user->start) {
        user->start(user->context, what->routine->operation, what->addresses, &self->completion);
    } else if (user) {
        fail(self, user->run(user->context, what->routine->operation, what->addresses));
    } else if (what->seats < pool->threads) {
        sl_pool_loop_narrow(pool, what->seats, &self->guest, self->tile_count, run_tile, self);
    } else {
        sl_pool_loop(pool, seat, &self->guest, self->tile_count, run_tile, self);
    }
    sl_pool_dismiss(pool, &self->guest);
}

sl_status sl_computation_run(sl_channel *channel, const sl_computation *what) {
    static const sl_completion_kind kind = {finish, is_abandoned};
    const sl_routine *routine = what->routine;
    if (routine->kind == SL_ROUTINE_LAUNCH) {
        return sl_remote_launch(what->marker, routine->operation, what->addresses);
    }
    if (routine->is_brief && !what->band) {
        return sl_computation_run_here(what);
    }
    sl_pool *pool = channel->host.pool;
    SL_TRY(sl_pool_start(pool));
    sl_work narrowed = what->band ? sl_work_narrow(&routine->work, what->band) : routine->work;
    visit self = {.what = what,
                  .work = &narrowed,
                  .region = what->band ? what->band : &routine->whole,
                  .tile_count = what->band ? sl_work_tile_count(&narrowed) : routine->tile_count,
                  .channel = channel,
                  .task = {.run = run_on_seat, .owner = &self.guest},
                  .completion = {&kind}};
    sl_guest_init(&self.guest);
    sl_signal_init(&self.finished);
    sl_pool_visit(pool, &self.guest, &self.task);
    sl_pool_await(pool, &self.guest, SL_NEVER);
    const sl_operator *user = sl_user_op_definition(routine->call.op);
    if (user && user->start) {
        sl_signal_await(&self.finished);
    }
    return atomic_load(&self.error);
}
