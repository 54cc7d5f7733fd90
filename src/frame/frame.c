/* Takes all of a frame's memory before its first step, so that a run cannot fail for it half-way.
 */
#include "frame/frame.h"

#include <string.h>

#include "base/size.h"

/* Offsets in the block. The arena leads, so that it lies on huge pages. */
typedef struct layout {
    size_t chains, scratch, staging, bases, addresses, cursors, total;
} layout;

static size_t base_count(const sl_plan *plan) {
    return SL_BASE_PORTS + plan->import_count + plan->export_count + plan->replicas.count;
}

static layout lay_out(const sl_plan *plan, unsigned seats) {
    layout at = {.chains = plan->arena_bytes[0]};
    at.scratch = at.chains + plan->chain_count * SL_CHAIN_STATE_BYTES;
    at.staging = at.scratch + seats * plan->scratch_bytes;
    at.bases = at.staging + sl_round_up(plan->staging_bytes, SL_CACHE_LINE);
    at.addresses = at.bases + base_count(plan) * sizeof(void *);
    at.cursors = at.addresses + plan->operand_count * sizeof(void *);
    at.total = at.cursors + plan->member_count * sizeof(sl_cursor);
    return at;
}

size_t sl_frame_minimum(const sl_plan *plan, unsigned seats) {
    return sl_heap_cost(lay_out(plan, seats).total) + sl_feed_minimum(plan) +
           plan->replicas.count * sl_replica_host_cost();
}

/* In a forked child, a lost device has no thread to take its chains, even in order to skip them. */
static sl_status check_devices(const sl_frame *frame) {
    const sl_plan *plan = frame->plan;
    for (size_t i = 0; plan->ends_later && i < plan->chain_count; i++) {
        SL_TRY(sl_device_check(&frame->setting->places[plan->chains[i].device]->device));
    }
    return SL_OK;
}

static sl_status check_limits(const sl_frame *frame) {
    for (uint32_t device = 1; frame->plan->ends_later && device < SL_MAX_DEVICES; device++) {
        size_t need = sl_plan_device_bytes(frame->plan, device);
        sl_place *place = need ? frame->setting->places[device] : NULL;
        size_t limit = place ? sl_ledger_balance(place->ledger).limit : 0;
        if (need > limit) {
            return sl_fail_budget(
                need, "device \"%s\": needs at least %s for these shapes; its memory limit is %s",
                place->device.name, sl_size_text(need).text, sl_size_text(limit).text);
        }
    }
    return SL_OK;
}

/* Its replicas are pinned first, so that making room for the rest cannot evict them. */
static sl_status take_device_memory(sl_frame *frame) {
    const sl_plan *plan = frame->plan;
    const sl_setting *setting = frame->setting;
    void **addresses = sl_frame_replica_bases(frame);
    frame->lacks_replicas =
        plan->replicas.count > 0 &&
        !sl_replicas_pin(setting->replicas, plan->replicas.items, plan->replicas.count, addresses);
    for (size_t device = 1; device < SL_MAX_DEVICES; device++) {
        if (plan->arena_bytes[device]) {
            SL_TRY(sl_place_allocate(setting->places[device], plan->arena_bytes[device],
                                     &frame->bases[SL_BASE_ARENAS + device]));
        }
    }
    for (size_t i = 0; frame->lacks_replicas && i < plan->replicas.count; i++) {
        if (!addresses[i]) {
            SL_TRY(sl_replica_house(setting->replicas, plan->replicas.items[i], &addresses[i]));
        }
    }
    return SL_OK;
}

static sl_status take_memory(sl_frame *frame, size_t spare) {
    const sl_plan *plan = frame->plan;
    sl_heap *heap = frame->setting->heap;
    layout at = lay_out(plan, frame->seats);
    SL_TRY(sl_allocate(&heap->working, at.total, &frame->block));
    char *block = frame->block;
    frame->block_bytes = at.total;
    frame->chains = block + at.chains;
    frame->scratch = block + at.scratch;
    frame->staging = block + at.staging;
    frame->bases = (void **)(block + at.bases);
    frame->addresses = (void **)(block + at.addresses);
    frame->cursors = (sl_cursor *)(block + at.cursors);
    memset((void *)frame->bases, 0, SL_BASE_PORTS * sizeof(void *));
    frame->bases[SL_BASE_ARENAS] = block;

    SL_TRY(take_device_memory(frame));
    if (plan->arena_bytes[SL_SPILL_FILE]) {
        SL_TRY(sl_spill_create(frame->setting->spill, NULL, plan->arena_bytes[SL_SPILL_FILE],
                               &frame->spill_file));
        frame->bases[SL_BASE_ARENAS + SL_SPILL_FILE] = &frame->spill_file;
    }
    return sl_feed_open(frame, spare);
}

sl_status sl_frame_create(sl_frame *frame, const sl_setting *setting, const sl_plan *plan,
                          unsigned seats, size_t spare) {
    *frame = (sl_frame){
        .setting = setting, .plan = plan, .pool = setting->places[0]->device.pool, .seats = seats};
    SL_TRY(check_devices(frame));
    SL_TRY(check_limits(frame));
    sl_status status = take_memory(frame, spare);
    if (status) {
        sl_frame_destroy(frame);
    }
    return status;
}

void sl_frame_bind(sl_frame *frame) {
    for (size_t i = 0; i < frame->plan->operand_count; i++) {
        frame->addresses[i] = sl_frame_address(frame, i);
    }
}

void sl_frame_destroy(sl_frame *frame) {
    sl_allocator *working = &frame->setting->heap->working;
    for (size_t device = 1; frame->block && device < SL_MAX_DEVICES; device++) {
        if (frame->bases[SL_BASE_ARENAS + device]) {
            sl_place_free(frame->setting->places[device], frame->bases[SL_BASE_ARENAS + device],
                          frame->plan->arena_bytes[device]);
        }
    }
    if (frame->block && frame->plan->replicas.count > 0) {
        sl_replicas_unpin(frame->setting->replicas, frame->plan->replicas.items,
                          frame->plan->replicas.count);
    }
    sl_feed_close(frame);
    sl_extent_close(&frame->spill_file);
    sl_release(working, frame->block, frame->block_bytes);
    frame->block = NULL;
}

void sl_frame_loop(const sl_frame *frame, unsigned seat, size_t count, sl_tile_function *function,
                   void *context) {
    const void *owner = frame->setting->owner;
    if (frame->seats < frame->pool->threads) {
        sl_pool_loop_narrow(frame->pool, frame->seats, owner, count, function, context);
    } else {
        sl_pool_loop(frame->pool, seat, owner, count, function, context);
    }
}

static const char *type_of(const sl_step *step) {
    switch (step->kind) {
    case SL_STEP_COMPUTE: return step->compute->call.op->name;
    case SL_STEP_UPLOAD: return "Upload";
    case SL_STEP_DOWNLOAD: return "Download";
    default: return step->operation->name;
    }
}

void sl_frame_observe(const sl_frame *frame, const sl_chain *chain, const sl_step *step,
                      double share, unsigned stream, sl_moment moment) {
    const sl_setting *setting = frame->setting;
    sl_observed observed = {
        .run = setting->run_id,
        .step = (uint64_t)frame->plan->first_node << 32 | (uint64_t)(step - frame->plan->steps),
        .node = step->node ? step->node->name : "",
        .type = type_of(step),
        .flops = step->kind == SL_STEP_COMPUTE ? share * step->compute->work.flops : 0,
        .device = chain->device,
        .stream = stream,
        .asynchronous = chain->device != 0 || step->kind == SL_STEP_ASYNC,
    };
    for (size_t i = 0; i < setting->observer_count; i++) {
        const sl_observer *observer = &setting->observers[i];
        if (moment == SL_AT_START && observer->operator_start) {
            observer->operator_start(observer->context, &observed);
        } else if (moment == SL_AT_END && observer->operator_end) {
            observer->operator_end(observer->context, &observed);
        }
    }
}

void sl_frame_fail(const sl_frame *frame, const sl_step *step, sl_status status) {
    if (status) {
        sl_outcome_fail(frame->setting->outcome,
                        step->node ? sl_node_blame(step->node, status) : status);
    }
}
