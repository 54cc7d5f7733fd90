/* Restores a weight's pieces, as many at a time as the disk has been given time to read. */
#include "frame/restore.h"

/* Pieces that are restored in one loop. */
typedef struct batch {
    const sl_restoring *restoring;
    size_t first, count;
    const sl_ring *ring;
} batch;

static bool has_stopped(const sl_restoring *restoring) {
    return sl_outcome_should_stop(restoring->frame->setting->outcome);
}

static void restore_piece(void *context, size_t index, unsigned seat) {
    const batch *pieces = context;
    const sl_restoring *job = pieces->restoring;
    const sl_storage *storage = job->use->storage;
    if (!has_stopped(job)) {
        sl_piece piece = {.portion = job->portion,
                          .index = pieces->first + index,
                          .to = job->to,
                          .scratch = sl_frame_scratch(job->frame, seat),
                          .ring = pieces->ring};
        sl_frame_fail(job->frame, job->step, storage->way_back->restore(storage, &piece));
    }
}

static void restore_batch(batch *pieces) {
    const sl_restoring *job = pieces->restoring;
    sl_frame_loop(job->frame, job->seat, pieces->count, restore_piece, pieces);
}

static sl_span span_of(const sl_restoring *job, size_t piece) {
    const sl_storage *storage = job->use->storage;
    return storage->way_back->locate(storage, job->portion, piece);
}

/* Takes pieces, at least one, while they lie within `most` bytes. Returns where those are. */
static sl_span fill_batch(batch *pieces, size_t total, uint64_t most) {
    sl_span all = {0};
    for (pieces->count = 0; pieces->first + pieces->count < total; pieces->count++) {
        sl_span span = span_of(pieces->restoring, pieces->first + pieces->count);
        if (all.bytes == 0) {
            all = span;
        } else if (span.bytes > 0) {
            uint64_t start = sl_size_min(all.offset, span.offset);
            uint64_t end = sl_size_max(all.offset + all.bytes, span.offset + span.bytes);
            if (end - start > most) {
                break;
            }
            all = (sl_span){all.file, start, end - start};
        }
    }
    return all;
}

/* The part of a batch's span that the next batch will not read again. */
static sl_span finished_part(const batch *pieces, size_t total, sl_span span) {
    size_t after = pieces->first + pieces->count;
    sl_span next = after < total ? span_of(pieces->restoring, after) : (sl_span){0};
    if (next.bytes > 0 && next.offset >= span.offset) {
        span.bytes = sl_size_min(span.bytes, next.offset - span.offset);
    }
    return span;
}

static sl_bookmark bookmark_of(const sl_restoring *job) {
    return (sl_bookmark){.step = (size_t)(job->step - job->frame->plan->steps),
                         .use = (size_t)(job->use - job->step->compute->weights)};
}

static void restore_through_ring(const sl_restoring *job, size_t total) {
    sl_ahead *ahead = &job->frame->feed.ahead;
    batch pieces = {.restoring = job, .ring = ahead->ring};
    for (; pieces.first < total && !has_stopped(job); pieces.first += pieces.count) {
        sl_span span = fill_batch(&pieces, total, sl_ring_most_to_hold(ahead->ring));
        sl_ahead_await(ahead, bookmark_of(job), span, job->in_bands);
        restore_batch(&pieces);
        sl_ahead_consume(ahead, bookmark_of(job), finished_part(&pieces, total, span),
                         job->in_bands);
    }
}

bool sl_restore(const sl_restoring *restoring) {
    sl_feed *feed = &restoring->frame->feed;
    const sl_storage *storage = restoring->use->storage;
    size_t total = storage->way_back->count_pieces(storage, restoring->portion);
    batch all = {.restoring = restoring, .count = total};
    atomic_store_explicit(&feed->has_read, true, memory_order_relaxed);
    /* The ring goes through one weight at a time. Followers are small, and read around it. */
    bool interrupts =
        restoring->use->follows && restoring->portion.units.count < storage->unit_count;
    if (feed->reads_ahead && !(interrupts && feed->ahead.ring)) {
        sl_feed_take_ahead(feed);
        if (feed->ahead.ring) {
            restore_through_ring(restoring, total);
            all.count = 0;
        } else {
            sl_ahead_consume(&feed->ahead, bookmark_of(restoring),
                             fill_batch(&all, total, UINT64_MAX), restoring->in_bands);
        }
        sl_feed_return_ahead(feed);
    }
    restore_batch(&all);
    return !has_stopped(restoring);
}
