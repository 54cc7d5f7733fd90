/* Moves regions between memory and a file: straight where rows agree, else through scratch. */
#include "ops/move/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "base/walk.h"
#include "memory/constant.h"
#include "memory/extent.h"
#include "ops/support.h"

enum {
    STAGE_BYTES = 128 << 10,  /* stays in a core's second-level cache */
    TILE_BYTES = 4 << 20,     /* a few milliseconds of a disk's time */
    STRAIGHT_BYTES = 8 << 10, /* a row this long is worth a system call of its own */
    GAP_BYTES = 2 << 10,      /* reading through a gap this long costs less than another call */
    BREADTH = 8               /* elements kept together along memory's rows, for a transposition */
};

/* The two sides of a call. */
typedef struct sides {
    const sl_tensor *file, *memory;
    bool writes;
    int64_t size; /* of an element */
} sides;

/* A box of elements, of which those along the `joined` axes are moved by one call. */
typedef struct block {
    int64_t count[SL_MAX_RANK];
    bool joined[SL_MAX_RANK];
} block;

static sides sides_of(const sl_call *call) {
    bool writes = call->op == &sl_op_write;
    return (sides){.file = writes ? call->outputs[0] : call->inputs[0],
                   .memory = writes ? call->inputs[0] : call->outputs[0],
                   .writes = writes,
                   .size = (int64_t)sl_dtype_bytes(call->outputs[0]->dtype)};
}

/* -1 for a scalar. */
static int innermost_axis(const sl_tensor *tensor) {
    int order[SL_MAX_RANK];
    sl_tensor_order(tensor, order);
    return tensor->rank ? order[tensor->rank - 1] : -1;
}

/* The block of `region` with the longest runs in the file that takes at most `capacity` elements,
 * with the gaps in those runs, and is still `breadth` wide along memory's innermost axis. */
static block choose_block(const sides *both, const sl_region *region, int64_t capacity,
                          int64_t breadth) {
    int order[SL_MAX_RANK];
    sl_tensor_order(both->file, order);
    int across = innermost_axis(both->memory);
    bool widens = across >= 0 && both->file->strides[across] != 0;
    int64_t room = sl_max(capacity / (widens ? sl_min(region->count[across], breadth) : 1), 1);
    int64_t gap = both->writes ? 0 : GAP_BYTES / both->size;
    int64_t run = 1, runs = 1;
    block chosen = {0};
    for (int place = both->file->rank - 1; place >= 0; place--) {
        int axis = order[place];
        int64_t stride = llabs(both->file->strides[axis]);
        int64_t count = region->count[axis];
        room = axis == across ? capacity : room;
        if (count == 1 || stride <= run + gap) {
            count = stride ? sl_min(count, 1 + (room / runs - run) / stride) : count;
            run += (count - 1) * stride;
            chosen.joined[axis] = true;
        } else {
            count = sl_min(count, room / (run * runs));
            runs *= count;
        }
        chosen.count[axis] = count;
    }
    return chosen;
}

/* Cuts the file's outer axes first, so that runs in it stay long. */
static void cut_tiles(const sides *both, sl_work *work) {
    int64_t line = SL_CACHE_LINE / both->size; /* threads should not share one */
    int across = innermost_axis(both->memory);
    sl_region whole = sl_region_whole(both->memory);
    block tile = choose_block(both, &whole, TILE_BYTES / both->size, line);
    int order[SL_MAX_RANK];
    sl_tensor_order(both->file, order);
    for (int place = 0; place < both->file->rank; place++) {
        int axis = order[place];
        int64_t grain = axis == across ? line : 1;
        sl_work_limit(work, axis, grain, sl_divide_up(tile.count[axis], grain) * grain);
    }
    for (int place = 0; place < both->file->rank; place++) {
        sl_work_divide(work, order[place], order[place] == across ? line : 1);
    }
}

/* How many elements scratch holds: none where the two sides are laid out alike. */
static int64_t stage_capacity(const sides *both) {
    if (sl_tensor_same_layout(both->file, both->memory)) {
        return 0;
    }
    int64_t reach = 1;
    for (int axis = 0; axis < both->file->rank; axis++) {
        reach += (both->file->dims[axis] - 1) * llabs(both->file->strides[axis]);
    }
    return sl_min(reach, STAGE_BYTES / both->size);
}

static sl_status transfer_prepare(sl_call *call, sl_work *work) {
    sides both = sides_of(call);
    work->cost = SL_COST_PER_ELEMENT * (double)sl_tensor_bytes(both.memory) / sizeof(float);
    work->scratch_bytes = (size_t)(stage_capacity(&both) * both.size);
    cut_tiles(&both, work);
    return SL_OK;
}

/* One call: `count` elements, from the file's element `first`. */
static sl_status move_run(const sl_job *job, int64_t first, int64_t count, void *memory) {
    const sl_call *call = job->call;
    if (call->op == &sl_op_read_constant) {
        return sl_constant_read(job->stored, job->stored_offset + first, count, memory);
    }
    size_t size = sl_dtype_bytes(call->outputs[0]->dtype);
    uint64_t at = ((const sl_transfer *)call->params)->offset + (uint64_t)first * size;
    return call->op == &sl_op_write
               ? sl_extent_write(job->outputs[0], at, memory, (size_t)count * size)
               : sl_extent_read(job->inputs[0], at, memory, (size_t)count * size);
}

static char *memory_of(const sl_job *job, const sides *both) {
    return both->writes ? (char *)job->inputs[0] : job->outputs[0];
}

/* Moves a run of `length` elements for each element of `walk`, which is over the file from `first`
 * and over `memory`. */
static sl_status move_runs(const sl_job *job, sl_walk *walk, int64_t first, int64_t length,
                           char *memory) {
    int64_t size = (int64_t)sl_dtype_bytes(job->call->outputs[0]->dtype);
    do {
        for (int64_t i = 0; i < walk->length; i++) {
            SL_TRY(move_run(job, first + walk->offset[0] + i * walk->step[0], length,
                            memory + (walk->offset[1] + i * walk->step[1]) * size));
        }
    } while (sl_walk_next(walk));
    return SL_OK;
}

/* A box as it lies in scratch: its runs one after another, each just as in the file. */
typedef struct staging {
    sl_tensor tensor;
    sl_region run_starts;
    int64_t run;  /* its length */
    int64_t lead; /* how far into a run its first element is, as strides may be negative */
} staging;

static staging lay_out(const sides *both, const sl_region *box, const bool *joined) {
    staging stage = {.tensor = *both->file, .run = 1};
    for (int axis = 0; axis < both->file->rank; axis++) {
        int64_t reach = joined[axis] ? (box->count[axis] - 1) * both->file->strides[axis] : 0;
        stage.run += llabs(reach);
        stage.lead += sl_max(-reach, 0);
        stage.run_starts.count[axis] = joined[axis] ? 1 : box->count[axis];
    }
    int64_t stride = stage.run;
    for (int axis = both->file->rank - 1; axis >= 0; axis--) {
        if (!joined[axis]) {
            stage.tensor.strides[axis] = stride;
            stride *= box->count[axis];
        }
    }
    return stage;
}

static sl_status move_box(const sl_job *job, const sides *both, const sl_region *box,
                          const bool *joined) {
    staging stage = lay_out(both, box, joined);
    char *staged = (char *)job->scratch + stage.lead * both->size;
    char *memory = memory_of(job, both) + sl_region_offset(box, both->memory) * both->size;
    sl_region local = *box;
    memset(local.start, 0, sizeof local.start);
    if (both->writes) {
        sl_copy_region(job->call->kernels, &local, &stage.tensor, staged, both->memory, memory);
    }
    sl_walk walk;
    sl_walk_begin(&walk, &stage.run_starts, (const sl_tensor *[]){both->file, &stage.tensor}, 2);
    SL_TRY(move_runs(job, &walk, sl_region_offset(box, both->file) - stage.lead, stage.run,
                     job->scratch));
    if (!both->writes) {
        sl_copy_region(job->call->kernels, &local, both->memory, memory, &stage.tensor, staged);
    }
    return SL_OK;
}

/* Steps to the next block of `region`, in memory's order, so that its lines are used up together.
 */
static bool next_box(const sl_region *region, const block *shape, const sl_tensor *memory,
                     sl_region *box) {
    int order[SL_MAX_RANK];
    sl_tensor_order(memory, order);
    for (int place = memory->rank - 1; place >= 0; place--) {
        int axis = order[place];
        int64_t end = region->start[axis] + region->count[axis];
        bool wraps = box->start[axis] + box->count[axis] == end;
        box->start[axis] = wraps ? region->start[axis] : box->start[axis] + box->count[axis];
        box->count[axis] = sl_min(shape->count[axis], end - box->start[axis]);
        if (!wraps) {
            return true;
        }
    }
    return false;
}

static sl_status move_staged(const sl_job *job, const sides *both, int64_t capacity) {
    block shape = choose_block(both, &job->region, capacity, BREADTH);
    sl_region box = job->region;
    memcpy(box.count, shape.count, sizeof box.count);
    do {
        SL_TRY(move_box(job, both, &box, shape.joined));
    } while (next_box(&job->region, &shape, both->memory, &box));
    return SL_OK;
}

static sl_status transfer_run(const sl_job *job) {
    sides both = sides_of(job->call);
    int64_t capacity = stage_capacity(&both);
    sl_walk walk;
    sl_walk_begin(&walk, &job->region, (const sl_tensor *[]){both.file, both.memory}, 2);
    int64_t length = walk.step[0] == 1 && walk.step[1] == 1 ? walk.length : 1;
    if (capacity && length * both.size < STRAIGHT_BYTES) {
        return move_staged(job, &both, capacity);
    }
    walk.length /= length;
    return move_runs(job, &walk, 0, length, memory_of(job, &both));
}

#define TRANSFER(op_name)                                                                      \
    {                                                                                          \
        .name = (op_name), .domain = "sluice", .min_inputs = 1, .max_inputs = 1,               \
        .params_size = sizeof(sl_transfer), .infer = sl_infer_same, .layout = sl_layout_any,   \
        .prepare = transfer_prepare, .footprint = sl_footprint_pointwise, .run = transfer_run, \
    }

const sl_op sl_op_read = TRANSFER("Read");
const sl_op sl_op_write = TRANSFER("Write");
const sl_op sl_op_read_constant = TRANSFER("ReadConstant");
