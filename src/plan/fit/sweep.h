/* A sweep: steps that take turns, a band of rows at a time, so that what passes between them is
 * never whole in memory.
 *
 * A member computes its rows in the order of their addresses, and only when a later member needs
 * them. Its output lies in a window, which slides on once every reader is past its start. The order
 * of turns follows from the shapes alone: the planner walks it to size the windows, and each run
 * walks it again. */
#ifndef SL_PLAN_FIT_SWEEP_H
#define SL_PLAN_FIT_SWEEP_H

#include "ops/op.h"

/* An output as a sequence of rows: the points of its outer axes, in row-major order. */
typedef struct sl_rows {
    int axes[SL_MAX_RANK]; /* outermost first; with none, the whole output is one row */
    int depth;
    int64_t count;
    int64_t line, grain; /* of the last axis; a band lies within a line, and starts on a grain */
    int64_t most;        /* in a band */
    size_t bytes;        /* of a row, if each follows the last in memory; else 0 */
} sl_rows;

/* About `rounds` bands of a prepared call's output, going through it in `order`. */
sl_rows sl_rows_cut(const sl_work *work, const int *order, int64_t rounds);

/* An operand that an earlier member makes. */
typedef struct sl_draw {
    uint32_t reader, source; /* members */
    uint32_t operand;        /* of the reader: an input of its call, or a later one's epilogue */
    const sl_tensor *tensor; /* NULL if it waits for all of the source, and is not in its window */
    intptr_t offset;         /* of element 0 in the source's output, in bytes */
    const struct sl_draw *next_from_source;
} sl_draw;

typedef struct sl_member {
    const sl_call *call;
    sl_rows rows;
    const sl_draw *draws, *first_reader;
    uint32_t draw_count;
    bool must_finish;    /* other members compute only the rows that are read */
    size_t window_bytes; /* 0 if its output is whole */
} sl_member;

typedef struct sl_sweep {
    sl_member *members; /* each after its sources */
    uint32_t member_count;
    uint32_t first_member; /* among all the plan's members */
} sl_sweep;

/* A range of bytes. It is empty if `low` is not below `high`. */
typedef struct sl_interval {
    size_t low, high;
} sl_interval;

/* The bytes of the source's output that a region of the reader's reads. */
sl_interval sl_draw_read(const sl_member *reader, const sl_draw *draw, const sl_region *region);

/* The bytes that a draw must have at hand when its reader is at `row`: from the lowest that it will
 * ever read again, to the highest that its next band reads. */
sl_interval sl_draw_interval(const sl_member *reader, const sl_draw *draw, int64_t row);

/* How far one member has come. */
typedef struct sl_cursor {
    int64_t done, goal; /* rows */
    uint32_t asker;     /* the member that waits for `goal` */
    size_t origin;      /* the byte of its output at which its window starts; for the run to keep */
} sl_cursor;

typedef struct sl_sweeper {
    const sl_sweep *sweep;
    sl_cursor *cursors; /* one for each member */
    uint32_t current;
} sl_sweeper;

typedef struct sl_turn {
    uint32_t member;
    sl_region band;
    double share; /* of the member's whole output */

    /* If it has a window, in bytes of its output: what was computed before and is still needed, and
     * where the band ends. `kept.low` is a whole number of cache lines, and never goes back. */
    sl_interval kept;
    size_t end;
} sl_turn;

sl_sweeper sl_sweep_begin(const sl_sweep *sweep, sl_cursor *cursors);

/* False when there are no more. Each turn must be taken before the next is asked for. */
bool sl_sweep_next(sl_sweeper *sweeper, sl_turn *turn);

#endif
