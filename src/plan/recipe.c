/* Restores weights a piece at a time: each piece is read into a thread's scratch, and packed from
 * there while it is still in the cache. */
#include "plan/recipe.h"

#include "ops/pack.h"

/* 128 KiB of floats: it stays in L2 beside its packed copy, and pays for its system call. */
#define PIECE_ELEMENTS INT64_C(32768)

/* So that a piece of a very wide matrix still has several rows, and fills whole cache lines. */
#define PIECE_COLUMNS INT64_C(4096)

static const sl_recipe *recipe_of(const sl_storage *storage) {
    return (const sl_recipe *)storage;
}

static sl_status verify(const sl_storage *storage) {
    const sl_constant *constant = recipe_of(storage)->constant;
    return constant->data ? SL_OK : sl_file_verify(constant->file);
}

static size_t one_piece_a_unit(const sl_storage *storage, sl_units units) {
    (void)storage;
    return units.count;
}

static sl_status restore_plain(const sl_storage *storage, sl_units units, size_t piece, void *to,
                               void *scratch) {
    (void)scratch;
    const sl_constant *constant = recipe_of(storage)->constant;
    size_t size = sl_dtype_bytes(constant->tensor.dtype);
    size_t first = (units.first + piece) * storage->unit_bytes;
    size_t bytes = sl_size_min(storage->unit_bytes, storage->bytes - first);
    return sl_constant_read(constant, (int64_t)(first / size), (int64_t)(bytes / size),
                            (char *)to + piece * storage->unit_bytes);
}

void sl_recipe_plain(sl_recipe *recipe, const sl_constant *constant) {
    static const sl_way_back way_back = {one_piece_a_unit, restore_plain, verify};
    size_t bytes = sl_tensor_bytes(&constant->tensor);
    size_t unit = constant->varint_bytes ? bytes : PIECE_ELEMENTS * sizeof(float);
    *recipe = (sl_recipe){.storage = {.way_back = &way_back,
                                      .bytes = bytes,
                                      .unit_bytes = unit,
                                      .unit_count = (bytes + unit - 1) / unit},
                          .constant = constant,
                          .version = constant->tensor.version};
}

/* Some rows of some panels of one matrix. */
typedef struct piece {
    int64_t offset; /* of the first column's first element, in the constant */
    int64_t columns;
    int64_t first_row, rows;
    float *panels;
} piece;

/* Pieces are a grid over the panels and rows of each matrix in `units`, which is either part of a
 * single matrix or all of a batch. */
typedef struct grid {
    int64_t matrices, panels; /* in `units`; panels of each matrix */
    int64_t piece_panels, piece_rows;
    int64_t across, down;
} grid;

static int64_t column_stride(const sl_recipe *recipe) {
    return recipe->packing.view.strides[recipe->packing.view.rank - 1];
}

static int64_t row_stride(const sl_recipe *recipe) {
    return recipe->packing.view.strides[recipe->packing.batch_rank];
}

/* How many elements lie from the first of a column to its last. */
static int64_t column_reach(const sl_packing *packing) {
    int64_t reach = 1;
    for (int axis = packing->batch_rank; axis < packing->view.rank - 1; axis++) {
        reach += (packing->view.dims[axis] - 1) * packing->view.strides[axis];
    }
    return reach;
}

/* Whether each column is a block of its own in the file, as in a convolution's weights. The other
 * case is one depth axis whose rows are contiguous, as in a MatMul's. */
static bool is_by_column(const sl_recipe *recipe) {
    const sl_tensor *view = &recipe->packing.view;
    int64_t reach = column_reach(&recipe->packing);
    bool compact = reach <= 2 * recipe->packed.dims[2];
    return compact && (view->dims[view->rank - 1] == 1 || reach <= column_stride(recipe));
}

static grid grid_of(const sl_recipe *recipe, sl_units units) {
    const int64_t *dims = recipe->packed.dims;
    grid made = {.panels = sl_min((int64_t)units.count, dims[1]), .piece_rows = dims[2]};
    made.matrices = (int64_t)units.count / made.panels;
    if (is_by_column(recipe)) {
        made.piece_panels = sl_max(PIECE_ELEMENTS / (column_reach(&recipe->packing) * dims[3]), 1);
    } else {
        made.piece_panels = sl_min(made.panels, PIECE_COLUMNS / dims[3]);
        made.piece_rows = PIECE_ELEMENTS / (made.piece_panels * dims[3]);
    }
    made.across = sl_divide_up(made.panels, made.piece_panels);
    made.down = sl_divide_up(dims[2], made.piece_rows);
    return made;
}

static size_t count_packed_pieces(const sl_storage *storage, sl_units units) {
    grid pieces = grid_of(recipe_of(storage), units);
    return (size_t)(pieces.matrices * pieces.across * pieces.down);
}

static piece locate(const sl_recipe *recipe, sl_units units, int64_t index, float *to) {
    const sl_tensor *packed = &recipe->packed;
    const sl_tensor *view = &recipe->packing.view;
    grid pieces = grid_of(recipe, units);
    int64_t matrix = index / (pieces.across * pieces.down);
    int64_t panel = index / pieces.down % pieces.across * pieces.piece_panels;
    int64_t column = ((int64_t)units.first + panel) * packed->dims[3];
    int64_t row = index % pieces.down * pieces.piece_rows;
    return (piece){
        .offset = recipe->offset + sl_packing_batch_offset(&recipe->packing, matrix) +
                  column * column_stride(recipe),
        .columns = sl_min(sl_min(pieces.piece_panels, pieces.panels - panel) * packed->dims[3],
                          view->dims[view->rank - 1] - column),
        .first_row = row,
        .rows = sl_min(pieces.piece_rows, packed->dims[2] - row),
        .panels = to + matrix * packed->strides[0] + panel * packed->strides[1] +
                  row * packed->strides[2],
    };
}

/* Reads `count` runs of `length` elements that lie `stride` apart, and leaves out the gaps. */
static sl_status read_runs(const sl_constant *constant, int64_t first, int64_t count,
                           int64_t length, int64_t stride, float *to) {
    if (stride == length) {
        return sl_constant_read(constant, first, count * length, to);
    }
    for (int64_t i = 0; i < count; i++) {
        SL_TRY(sl_constant_read(constant, first + i * stride, length, to + i * length));
    }
    return SL_OK;
}

static sl_status restore_packed(const sl_storage *storage, sl_units units, size_t index, void *to,
                                void *scratch) {
    const sl_recipe *recipe = recipe_of(storage);
    piece part = locate(recipe, units, (int64_t)index, to);
    if (is_by_column(recipe)) {
        sl_packing staged = recipe->packing;
        int64_t reach = column_reach(&staged);
        staged.view.strides[staged.view.rank - 1] = reach;
        SL_TRY(read_runs(recipe->constant, part.offset, part.columns, reach, column_stride(recipe),
                         scratch));
        sl_pack_columns(&staged, recipe->kernels, scratch, part.columns, part.panels);
        return SL_OK;
    }
    SL_TRY(read_runs(recipe->constant, part.offset + part.first_row * row_stride(recipe), part.rows,
                     part.columns, row_stride(recipe), scratch));
    recipe->kernels->pack(&(sl_pack){.rows = part.rows,
                                     .columns = part.columns,
                                     .from = scratch,
                                     .row_stride = part.columns,
                                     .column_stride = 1,
                                     .panels = part.panels,
                                     .panel_stride = recipe->packed.strides[1]});
    return SL_OK;
}

bool sl_recipe_packed(sl_recipe *recipe, const sl_constant *constant, int64_t offset,
                      const sl_packing *packing, const sl_kernels *kernels) {
    static const sl_way_back way_back = {count_packed_pieces, restore_packed, verify};
    const sl_tensor *view = &packing->view;
    sl_tensor packed = sl_packed_tensor(packing, kernels);
    *recipe = (sl_recipe){.storage = {.way_back = &way_back,
                                      .bytes = sl_tensor_bytes(&packed),
                                      .unit_bytes = (size_t)packed.strides[1] * sizeof(float),
                                      .unit_count = (size_t)(packed.dims[0] * packed.dims[1])},
                          .constant = constant,
                          .version = constant->tensor.version,
                          .kernels = kernels,
                          .packing = *packing,
                          .offset = offset,
                          .packed = packed};
    bool forward = !constant->varint_bytes && sl_tensor_count(view) > 0;
    for (int axis = 0; axis < view->rank; axis++) {
        forward = forward && (view->dims[axis] == 1 || view->strides[axis] > 0);
    }
    if (!forward) {
        return false;
    }
    bool by_row = view->rank == packing->batch_rank + 2 && column_stride(recipe) == 1;
    int64_t panel = is_by_column(recipe) ? column_reach(packing) * kernels->panel_width : 0;
    recipe->storage.scratch_bytes = (size_t)sl_max(PIECE_ELEMENTS, panel) * sizeof(float);
    return by_row || is_by_column(recipe);
}

bool sl_recipes_equal(const sl_recipe *a, const sl_recipe *b) {
    return a->constant == b->constant && a->version == b->version && a->kernels == b->kernels &&
           a->offset == b->offset && a->packing.batch_rank == b->packing.batch_rank &&
           sl_tensor_same_layout(&a->packing.view, &b->packing.view);
}
