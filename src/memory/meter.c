/* Measures the passing needs of loading and planning, which are part of a model's minimum. */
#include "memory/meter.h"

#include "memory/heap.h"

static sl_status meter_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    sl_meter *meter = SL_CONTAINER_OF(allocator, sl_meter, allocator);
    SL_TRY(sl_allocate(meter->source, bytes, block));
    meter->used += sl_heap_cost(bytes);
    meter->peak = sl_size_max(meter->peak, meter->used);
    return SL_OK;
}

static void meter_release(sl_allocator *allocator, void *block, size_t bytes) {
    sl_meter *meter = SL_CONTAINER_OF(allocator, sl_meter, allocator);
    meter->used -= sl_heap_cost(bytes);
    sl_release(meter->source, block, bytes);
}

void sl_meter_init(sl_meter *meter, sl_allocator *source) {
    *meter = (sl_meter){.allocator = {meter_allocate, meter_release}, .source = source};
}
