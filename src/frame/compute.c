/* A weight that is not resident is restored just before it is used: into its home if the run has
 * time and the ledger has room, otherwise into a window. Operators cannot tell which. */
#include "frame/compute.h"

#include "frame/passes.h"
#include "frame/restore.h"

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
    bool in_bands;

    sl_region region; /* being computed */
    bool is_whole;
    const sl_work *work; /* how the region is cut */
    int64_t first_panel;
    const sl_depth_pass *pass;
    bool is_unfinished; /* more passes over the depth follow */

    char *window; /* taken when first needed */
    size_t window_used;
} progress;

static bool has_stopped(const progress *at) {
    sl_outcome *outcome = at->frame->setting->outcome;
    return at->watches_clock ? sl_outcome_should_stop(outcome) : sl_outcome_has_error(outcome);
}

static bool should_stop(const void *outcome) {
    return sl_outcome_should_stop((sl_outcome *)outcome);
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

/* It goes by the node, whose first output no other node has, so a step that is repeated or run in
 * bands draws the same numbers. */
static uint64_t draw_of(const progress *at) {
    bool draws = at->compute->call.op->traits & SL_OP_RANDOM;
    const sl_setting *setting = at->frame->setting;
    uint64_t lap = setting->laps * UINT64_C(0x9e3779b97f4a7c15); /* spread over all the bits */
    return draws ? setting->run_id << 32 ^ at->step->node->outputs[0] ^ lap : 0;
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
    job.stored_offset = compute->stored_offset;
    job.first_panel = at->first_panel;
    job.pass = at->pass;
    job.draw = draw_of(at);
    job.watch = &(sl_watch){SL_WATCH_INTERVAL, should_stop, at->frame->setting->outcome};
    sl_status status = compute->call.op->run(&job);
    if (status) {
        sl_frame_fail(at->frame, at->step, status);
    } else if (compute->epilogue && !at->is_unfinished) {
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

static bool restore(const progress *at, const sl_weight_use *use, sl_portion portion, char *to) {
    return sl_restore(
        &(sl_restoring){at->frame, at->step, at->seat, at->in_bands, use, portion, to});
}

/* Makes units resident, if the run still has time for that. With bands it pays at once. */
static void keep(const progress *at, const sl_weight_use *use, sl_units units) {
    const sl_setting *setting = at->frame->setting;
    sl_storage *storage = use->storage;
    sl_portion missing = {0};
    bool has_time = atomic_load_explicit(setting->keeping_time, memory_order_relaxed) > 0;
    if (!(has_time || at->in_bands) ||
        !sl_storage_claim(storage, setting->heap, units, &missing.units)) {
        return;
    }
    int64_t start = sl_now();
    bool whole =
        restore(at, use, missing, storage->home + missing.units.first * storage->unit_bytes);
    sl_status changed = whole ? storage->way_back->verify(storage) : SL_OK;
    sl_storage_publish(storage, whole && !changed ? missing.units.count : 0);
    sl_outcome_fail(setting->outcome, changed);
    atomic_fetch_sub_explicit(setting->keeping_time, sl_now() - start, memory_order_relaxed);
}

/* Gives a weight's operand the address of `units`, if they are resident or can be made so. */
static bool find(progress *at, const sl_weight_use *use, sl_units units) {
    const char *address = sl_storage_find(use->storage, units);
    if (!address) {
        keep(at, use, units);
        address = sl_storage_find(use->storage, units);
    }
    at->addresses[use->operand] = address ? (void *)(address + use->offset) : NULL;
    return address != NULL;
}

static char *free_window(progress *at) {
    at->window = at->window ? at->window : sl_feed_take_window(at->frame);
    return at->window + at->window_used;
}

static size_t free_window_bytes(const progress *at) {
    return at->frame->feed.window_bytes - at->window_used;
}

/* Gives it the address of a portion in the window. False if the run has stopped. */
static bool stream(progress *at, const sl_weight_use *use, sl_portion portion) {
    char *to = free_window(at);
    at->addresses[use->operand] = to + use->offset;
    return restore(at, use, portion, to);
}

static bool fetch(progress *at, const sl_weight_use *use, sl_units units) {
    return find(at, use, units) || stream(at, use, (sl_portion){.units = units});
}

static const sl_weight_use *leader_of(const progress *at) {
    return &at->compute->weights[at->compute->weight_count - 1];
}

/* The same units of the followers from `first` on, and of their leader, side by side. */
static bool fetch_together(progress *at, const sl_weight_use *first, sl_units units) {
    size_t window_used = at->window_used;
    for (const sl_weight_use *use = first; use->follows; use++) {
        if (!fetch(at, use, units)) {
            return false;
        }
        size_t unit_bytes = use->storage->unit_bytes;
        at->addresses[use->operand] =
            (char *)at->addresses[use->operand] - units.first * unit_bytes;
        at->window_used += units.count * unit_bytes;
    }
    bool fetched = fetch(at, leader_of(at), units);
    at->window_used = window_used;
    return fetched;
}

/* Computes the output a box at a time: some of its columns, or some matrices of a batch. */
static void run_by_units(progress *at, const sl_weight_use *first) {
    const sl_weight_use *leader = leader_of(at);
    size_t unit_bytes = leader->storage->unit_bytes;
    for (const sl_weight_use *use = first; use->follows; use++) {
        unit_bytes += use->storage->unit_bytes;
    }
    sl_passes passes = sl_passes_by_units(leader, free_window_bytes(at) / unit_bytes);
    sl_region all = at->region;
    at->is_whole &= passes.count == 1;
    for (size_t i = 0; i < passes.count; i++) {
        sl_units units = sl_passes_units(&passes, i);
        at->region = all;
        if (!sl_passes_narrow(leader, units, &at->region)) {
            continue;
        }
        if (!fetch_together(at, first, units)) {
            return;
        }
        at->first_panel = (int64_t)units.first;
        run_tiles(at);
    }
}

/* Sums wait in the output between passes, unless that holds the residual. Returns how much of the
 * window they need then. */
static size_t bytes_for_sums(const progress *at) {
    const sl_call *call = &at->compute->call;
    size_t residual = call->fused.residual;
    if (!residual || at->addresses[residual] != at->addresses[call->input_count]) {
        return 0;
    }
    int64_t reach = 1;
    for (int axis = 0; axis < call->outputs[0]->rank; axis++) {
        reach += (at->region.count[axis] - 1) * call->outputs[0]->strides[axis];
    }
    return sl_round_up((size_t)reach * sizeof(float), SL_CACHE_LINE);
}

static size_t count_depth_passes(const progress *at, const sl_weight_use *use) {
    size_t room = free_window_bytes(at);
    if (use->storage->bytes <= sl_size_min(room, use->pass_bytes)) {
        return 0;
    }
    return sl_passes_by_depth(use, room - sl_size_min(bytes_for_sums(at), room),
                              at->frame->feed.ahead.route == SL_ROUTE_DIRECT);
}

/* Goes over the whole output for each run of the weight's rows, so the file is read in order. */
static void run_by_depth(progress *at, const sl_weight_use *use, size_t count) {
    const sl_storage *storage = use->storage;
    const sl_call *call = &at->compute->call;
    sl_depth_pass pass = {.sums = at->addresses[call->input_count]};
    size_t sum_bytes = bytes_for_sums(at);
    if (sum_bytes > 0) {
        pass.sums = (float *)free_window(at) - sl_region_offset(&at->region, call->outputs[0]);
        at->window_used += sum_bytes;
    }
    at->pass = &pass;
    for (size_t i = 0; i < count; i++) {
        sl_portion portion = {.units = {0, storage->unit_count},
                              .first_layer = storage->depth * i / count};
        portion.layers = storage->depth * (i + 1) / count - portion.first_layer;
        if (!stream(at, use, portion)) {
            break;
        }
        pass.first = (int64_t)portion.first_layer;
        pass.count = (int64_t)portion.layers;
        at->is_unfinished = i + 1 < count;
        run_tiles(at);
    }
    at->pass = NULL;
}

/* These two take a weight that goes in passes, and those after it. */
static bool are_resident(const progress *at, const sl_weight_use *first) {
    bool are = true;
    for (const sl_weight_use *use = first; are && use <= leader_of(at); use++) {
        are = sl_storage_is_resident(use->storage);
    }
    return are;
}

static bool find_whole(progress *at, const sl_weight_use *first) {
    bool found = true;
    for (const sl_weight_use *use = first; found && use <= leader_of(at); use++) {
        found = find(at, use, (sl_units){0, use->storage->unit_count});
    }
    return found;
}

/* A weight whose file goes by rows is kept all at once, since keeping some of its units would read
 * the whole of it too. */
static void run_in_passes(progress *at, const sl_weight_use *first) {
    bool is_resident = are_resident(at, first);
    size_t depth_passes = is_resident || first->follows ? 0 : count_depth_passes(at, first);
    bool keeps_all = is_resident || depth_passes > 0 || at->in_bands;
    if (keeps_all && find_whole(at, first)) {
        run_tiles(at);
    } else if (depth_passes > 0) {
        run_by_depth(at, first, depth_passes);
    } else {
        run_by_units(at, first);
    }
}

static void fetch_and_run(progress *at) {
    for (size_t i = 0; i < at->compute->weight_count; i++) {
        const sl_weight_use *use = &at->compute->weights[i];
        if (use->in_passes) {
            run_in_passes(at, use);
            return;
        }
        if (!fetch(at, use, (sl_units){0, use->storage->unit_count})) {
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
                   .in_bands = band != NULL,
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
    if (at.window) {
        sl_feed_return_window(frame, at.window);
    }
}
