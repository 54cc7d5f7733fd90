/* A weight that is not resident is restored just before it is used: into its home if the run has
 * time and the ledger has room, otherwise into a window. Operators cannot tell which. */
#include "net/compute.h"

/* Reading the clock would be a large part of a step that costs less than this, about a microsecond.
 * So only one such step in CLOCK_INTERVAL does. */
#define LEAST_COST_TO_WATCH 1e5
enum {
    CLOCK_INTERVAL = 64
};

/* One step in progress. It lives on the stack of the thread that leads it. */
typedef struct progress {
    sl_frame *frame;
    const sl_step *step;
    const sl_compute *compute;
    void **addresses;
    unsigned seat;
    bool watches_clock;

    sl_region region; /* being computed */
    bool is_whole;
    const sl_work *work; /* how the region is cut */
    int64_t first_panel;

    char *window; /* taken when first needed */
    size_t window_used;
} progress;

/* Units being restored. */
typedef struct restoring {
    const progress *at;
    const sl_storage *storage;
    sl_units units;
    char *to;
} restoring;

static bool has_stopped(const progress *at) {
    sl_outcome *outcome = at->frame->setting->outcome;
    return at->watches_clock ? sl_outcome_should_stop(outcome) : sl_outcome_has_error(outcome);
}

static void run_epilogue(const progress *at, const sl_region *region) {
    const sl_compute *compute = at->compute;
    const sl_call *call = &compute->call;
    void *const *outputs = at->addresses + call->input_count;
    const void *inputs[SL_PROGRAM_INPUTS] = {outputs[0]};
    for (size_t i = 1; i < compute->epilogue->input_count; i++) {
        inputs[i] = outputs[call->output_count + i - 1];
    }
    sl_program_run(compute->epilogue, call->kernels, region, call->outputs[0], outputs[0],
                   compute->epilogue_inputs, inputs);
}

static void run_tile(void *context, size_t index, unsigned seat) {
    const progress *at = context;
    const sl_compute *compute = at->compute;
    sl_job job; /* no initialiser: sl_work_tile fills the region */
    if (has_stopped(at) || !sl_work_tile(at->work, &at->region, index, &job.region)) {
        return;
    }
    job.call = &compute->call;
    job.inputs = (const void *const *)at->addresses;
    job.outputs = at->addresses + compute->call.input_count;
    job.scratch = sl_frame_scratch(at->frame, seat);
    job.stored = compute->stored;
    job.first_panel = at->first_panel;
    sl_status status = compute->call.op->run(&job);
    if (status) {
        sl_frame_fail(at->frame, at->step, status);
    } else if (compute->epilogue) {
        run_epilogue(at, &job.region);
    }
}

static void run_tiles(progress *at) {
    if (at->is_whole) {
        at->work = &at->compute->work;
        sl_frame_loop(at->frame, at->seat, at->compute->tile_count, run_tile, at);
        return;
    }
    sl_work narrowed = sl_work_narrow(&at->compute->work, &at->region);
    at->work = &narrowed;
    sl_frame_loop(at->frame, at->seat, sl_work_tile_count(&narrowed), run_tile, at);
    at->work = NULL;
}

static void restore_piece(void *context, size_t index, unsigned seat) {
    const restoring *job = context;
    if (!has_stopped(job->at)) {
        sl_frame_fail(job->at->frame, job->at->step,
                      job->storage->way_back->restore(job->storage, job->units, index, job->to,
                                                      sl_frame_scratch(job->at->frame, seat)));
    }
}

/* False if the run has stopped, in which case some pieces may be missing. */
static bool restore(const progress *at, const sl_storage *storage, sl_units units, char *to) {
    restoring job = {at, storage, units, to};
    atomic_store_explicit(&at->frame->feed.has_read, true, memory_order_relaxed);
    sl_frame_loop(at->frame, at->seat, storage->way_back->count_pieces(storage, units),
                  restore_piece, &job);
    return !has_stopped(at);
}

/* Makes units resident, if the run still has time for that. */
static void keep(const progress *at, sl_storage *storage, sl_units units) {
    const sl_setting *setting = at->frame->setting;
    sl_units missing;
    if (atomic_load_explicit(setting->keeping_time, memory_order_relaxed) <= 0 ||
        !sl_storage_claim(storage, setting->heap, units, &missing)) {
        return;
    }
    int64_t start = sl_now();
    bool whole = restore(at, storage, missing, storage->home + missing.first * storage->unit_bytes);
    sl_status changed = whole ? storage->way_back->verify(storage) : SL_OK;
    sl_storage_publish(storage, whole && !changed ? missing.count : 0);
    sl_outcome_fail(setting->outcome, changed);
    atomic_fetch_sub_explicit(setting->keeping_time, sl_now() - start, memory_order_relaxed);
}

/* The frame's own window, or another if an overlapping branch has that one. */
static bool take_window(progress *at) {
    sl_frame *frame = at->frame;
    if (at->window) {
        return true;
    }
    if (frame->feed.window &&
        !atomic_exchange_explicit(&frame->feed.window_taken, true, memory_order_acquire)) {
        at->window = frame->feed.window;
    } else {
        sl_frame_fail(
            frame, at->step,
            sl_allocate(&frame->setting->heap->working, frame->feed.window_bytes, &at->window));
    }
    return at->window != NULL;
}

static void return_window(const progress *at) {
    sl_frame *frame = at->frame;
    if (at->window && at->window == frame->feed.window) {
        atomic_store_explicit(&frame->feed.window_taken, false, memory_order_release);
    } else {
        sl_release(&frame->setting->heap->working, at->window, frame->feed.window_bytes);
    }
}

/* Gives a weight's operand the address of `units`. False if the run has stopped. */
static bool fetch(progress *at, const sl_weight_use *use, sl_units units) {
    const char *address = sl_storage_find(use->storage, units);
    if (!address) {
        keep(at, use->storage, units);
        address = sl_storage_find(use->storage, units);
    }
    if (!address) {
        if (has_stopped(at) || !take_window(at) ||
            !restore(at, use->storage, units, at->window + at->window_used)) {
            return false;
        }
        address = at->window + at->window_used;
    }
    at->addresses[use->operand] = (void *)(address + use->offset);
    return true;
}

/* Computes the output a run of columns at a time, for a weight that the window cannot hold. */
static void run_in_passes(progress *at, const sl_weight_use *use) {
    const sl_storage *storage = use->storage;
    size_t most = (at->frame->feed.window_bytes - at->window_used) / storage->unit_bytes;
    int64_t width = at->compute->call.kernels->panel_width;
    int64_t columns = at->region.start[use->output_axis] + at->region.count[use->output_axis];
    size_t skipped = (size_t)(at->region.start[use->output_axis] / width);
    size_t panels = (size_t)sl_divide_up(columns, width) - skipped;
    size_t passes = (panels + most - 1) / most;
    at->is_whole &= passes == 1;
    for (size_t pass = 0; pass < passes; pass++) {
        size_t first = skipped + panels * pass / passes;
        sl_units units = {first, skipped + panels * (pass + 1) / passes - first};
        if (!fetch(at, use, units)) {
            return;
        }
        at->first_panel = (int64_t)first;
        at->region.start[use->output_axis] = at->first_panel * width;
        at->region.count[use->output_axis] =
            sl_min((int64_t)units.count * width, columns - at->first_panel * width);
        run_tiles(at);
    }
}

static void fetch_and_run(progress *at) {
    for (size_t i = 0; i < at->compute->weight_count; i++) {
        const sl_weight_use *use = &at->compute->weights[i];
        sl_units all = {0, use->storage->unit_count};
        if (use->output_axis >= 0 && !sl_storage_is_resident(use->storage)) {
            run_in_passes(at, use);
            return;
        }
        if (!fetch(at, use, all)) {
            return;
        }
        at->window_used += sl_round_up(use->storage->bytes, SL_CACHE_LINE);
    }
    run_tiles(at);
}

void sl_compute_run(sl_frame *frame, const sl_step *step, const sl_region *band, unsigned seat) {
    const sl_compute *compute = step->compute;
    progress at = {.frame = frame,
                   .step = step,
                   .compute = compute,
                   .addresses = frame->addresses + step->first_operand,
                   .seat = seat,
                   .watches_clock = compute->work.cost >= LEAST_COST_TO_WATCH ||
                                    (step - frame->plan->steps) % CLOCK_INTERVAL == 0,
                   .region = band ? *band : compute->whole,
                   .is_whole = !band};
    if (compute->stored) {
        atomic_store_explicit(&frame->feed.has_read, true, memory_order_relaxed);
    }
    for (size_t i = 0; i < compute->weight_count; i++) {
        sl_weights_pin(frame->setting->weights, compute->weights[i].storage);
    }
    fetch_and_run(&at);
    for (size_t i = 0; i < compute->weight_count; i++) {
        sl_weights_unpin(frame->setting->weights, compute->weights[i].storage);
    }
    return_window(&at);
}
