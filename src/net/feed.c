/* Sizes and takes a frame's window. */
#include "net/feed.h"

#include "base/os_machine.h"
#include "net/frame.h"

size_t sl_feed_minimum(const sl_plan *plan) {
    return plan->intake.window_least ? sl_heap_cost(plan->intake.window_least) : 0;
}

bool sl_plan_must_stream(const sl_plan *plan) {
    for (size_t i = 0; i < plan->intake.storages.count; i++) {
        if (!sl_storage_is_resident(plan->intake.storages.items[i])) {
            return true;
        }
    }
    return false;
}

sl_status sl_feed_open(sl_frame *frame, size_t spare) {
    const sl_intake *intake = &frame->plan->intake;
    sl_heap *heap = frame->setting->heap;
    sl_feed *feed = &frame->feed;
    /* Under a limit, taking the window may evict the weights that would have made it needless. */
    size_t whole_pages = spare - spare % sl_os_page_bytes();
    feed->window_bytes = intake->window_least +
                         sl_size_min(intake->window_wanted - intake->window_least, whole_pages);
    bool needs_window = intake->window_least && (heap->limited || sl_plan_must_stream(frame->plan));
    return needs_window ? sl_allocate(&heap->working, feed->window_bytes, &feed->window) : SL_OK;
}

void sl_feed_close(sl_frame *frame) {
    sl_release(&frame->setting->heap->working, frame->feed.window, frame->feed.window_bytes);
    frame->feed.window = NULL;
}
