/* Sizes and takes a frame's window and its ring, and lends them to one step at a time. */
#include "frame/feed.h"

#include "base/os/machine.h"
#include "frame/frame.h"

/* About 5 milliseconds of a fast disk, which covers the steps between one weight and the next. */
#define LARGEST_RING (16 * SL_MIB)

/* What may be spared moves a little from run to run, with plans and queued requests. Taking it in
 * steps, and never the last one, leaves room for those and lets a run reuse the last one's pages.
 */
#define SPARE_STEP (256 * SL_KIB)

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

/* It does not follow what is resident, so that each run can reuse the last one's pages. */
static size_t ring_wanted(const sl_intake *intake) {
    size_t bytes = SL_LEAST_RING;
    for (size_t i = 0; bytes < LARGEST_RING && i < intake->storages.count; i++) {
        bytes += intake->storages.items[i]->span.bytes;
    }
    return sl_size_min(bytes, LARGEST_RING);
}

static sl_status take_memory(sl_frame *frame, size_t spare, size_t ring_bytes) {
    const sl_intake *intake = &frame->plan->intake;
    sl_heap *heap = frame->setting->heap;
    sl_feed *feed = &frame->feed;
    spare -= sl_size_min(spare % SPARE_STEP + SPARE_STEP, spare);
    /* Waiting for the disk costs more than short passes do, so the ring has the larger share. */
    size_t share = spare - sl_size_min(ring_bytes, spare - spare / 4);
    share -= share % sl_os_page_bytes();
    feed->window_bytes =
        intake->window_least + sl_size_min(intake->window_wanted - intake->window_least, share);
    /* Even if every weight is resident: any of them may be evicted before its step. */
    SL_TRY(sl_allocate(&heap->working, feed->window_bytes, &feed->window));
    spare -= sl_size_min(sl_heap_cost(feed->window_bytes) - sl_feed_minimum(frame->plan), spare);
    feed->ahead.ring = sl_ring_create(frame->setting->reader, heap, sl_size_min(ring_bytes, spare));
    return SL_OK;
}

sl_status sl_feed_open(sl_frame *frame, size_t spare) {
    const sl_plan *plan = frame->plan;
    sl_feed *feed = &frame->feed;
    sl_route route = sl_ahead_choose(plan, frame->setting->reader, frame->setting->heap->aim);
    if (plan->intake.window_least == 0) {
        return SL_OK;
    }
    sl_mutex_init(&feed->lock);
    sl_condition_init(&feed->returned);
    feed->ahead = (sl_ahead){.plan = plan, .route = route};
    bool wants_ring = route == SL_ROUTE_DIRECT && sl_plan_must_stream(plan);
    SL_TRY(take_memory(frame, spare, wants_ring ? ring_wanted(&plan->intake) : 0));
    feed->reads_ahead = feed->ahead.ring || route == SL_ROUTE_COLD;
    if (feed->reads_ahead) {
        sl_ahead_advance(&feed->ahead);
    }
    return SL_OK;
}

void sl_feed_close(sl_frame *frame) {
    sl_feed *feed = &frame->feed;
    sl_ring_destroy(feed->ahead.ring);
    sl_release(&frame->setting->heap->working, feed->window, feed->window_bytes);
    feed->ahead.ring = NULL;
    feed->window = NULL;
}

/* Whoever has it is a running step, which needs no other thread in order to end. */
static bool take(sl_feed *feed, bool *taken, bool waits) {
    sl_lock(&feed->lock);
    while (*taken && waits) {
        sl_wait(&feed->returned, &feed->lock, SL_NEVER);
    }
    bool was_free = !*taken;
    *taken = true;
    sl_unlock(&feed->lock);
    return was_free;
}

static void give_back(sl_feed *feed, bool *taken) {
    sl_lock(&feed->lock);
    *taken = false;
    sl_wake_all(&feed->returned);
    sl_unlock(&feed->lock);
}

/* Under a limit, a second window would come out of what other runs have been promised. */
char *sl_feed_take_window(sl_frame *frame) {
    sl_heap *heap = frame->setting->heap;
    sl_feed *feed = &frame->feed;
    if (take(feed, &feed->window_taken, heap->limited)) {
        return feed->window;
    }
    char *another = NULL;
    sl_status status = sl_allocate(&heap->working, feed->window_bytes, &another);
    if (!status) {
        return another;
    }
    sl_status_release(status);
    take(feed, &feed->window_taken, true);
    return feed->window;
}

void sl_feed_return_window(sl_frame *frame, char *window) {
    sl_feed *feed = &frame->feed;
    if (window == feed->window) {
        give_back(feed, &feed->window_taken);
    } else {
        sl_release(&frame->setting->heap->working, window, feed->window_bytes);
    }
}

void sl_feed_take_ahead(sl_feed *feed) {
    take(feed, &feed->ahead_taken, true);
}

void sl_feed_return_ahead(sl_feed *feed) {
    give_back(feed, &feed->ahead_taken);
}
