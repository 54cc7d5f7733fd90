/* Memory that the disk fills with spans of files, in the order in which they were asked for.
 *
 * It only saves time: whatever it does not hold, for any reason, is read from the file as usual,
 * and that read reports any error. One thread at a time, except where a function says otherwise. */
#ifndef SL_MEMORY_RING_H
#define SL_MEMORY_RING_H

#include "memory/file.h"
#include "memory/heap.h"
#include "memory/reader.h"

typedef struct sl_ring sl_ring;

/* A smaller ring could not hold a few threads' pieces and read the next ones too. */
#define SL_LEAST_RING (512 * SL_KIB)

/* Takes at most `bytes` of the heap's working memory. NULL if that is too little or cannot be had,
 * or if the system cannot read asynchronously. */
sl_ring *sl_ring_create(sl_reader *reader, sl_heap *heap, size_t bytes);

/* Waits for the reads that are under way. */
void sl_ring_destroy(sl_ring *ring);

/* The longest span that can be held while most of the ring goes on reading. */
size_t sl_ring_most_to_hold(const sl_ring *ring);

/* Starts to read as much of a span as there is room for, and returns how many bytes that is. Its
 * file must be open for direct reads. */
uint64_t sl_ring_add(sl_ring *ring, sl_span span);

/* Discards all that comes before the first byte of a span. If that byte was never added, this
 * leaves the ring empty and returns false. */
bool sl_ring_skip_to(sl_ring *ring, sl_span span);

/* Waits for a span that has been skipped to, and holds it until the ring is next changed. */
void sl_ring_hold(sl_ring *ring, sl_span span);

/* Discards the oldest reads, as far as they lie within `span` or end in it. */
void sl_ring_consume(sl_ring *ring, sl_span span);

/* These two are for any number of threads at once, and `ring` may be NULL. The first gives the
 * address of a span that is held in one piece, or NULL. The second is otherwise sl_file_read. */
const void *sl_ring_find(const sl_ring *ring, sl_span span);
sl_status sl_ring_read(const sl_ring *ring, sl_span span, void *to);

#endif
