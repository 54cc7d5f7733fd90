/* Restores weights a piece at a time: each piece is read into a thread's scratch, and packed from
 * there while it is still in the cache. */
#include "plan/weights/recipe.h"

#include "ops/product/pack.h"

/* It stays in L2 beside its packed copy, and pays for its system call. */
#define PIECE_BYTES (128 * SL_KIB)

/* So that a piece of a very wide matrix still has several rows, and fills whole cache lines. */
#define PIECE_ROW_BYTES INT64_C(16384)

/* Of a slender matrix: a pass of 1 MiB then reads 2 KiB or more of each column. Its pieces have
 * runs that are long enough to pay for their system calls. */
#define SLENDER_COLUMNS INT64_C(512)
#define SLENDER_PIECE_ROWS INT64_C(2048)

static sl_status verify(const sl_storage *storage) {
    const sl_constant *constant = sl_recipe_of(storage)->constant;
    return constant->data ? SL_OK : sl_file_verify(constant->file);
}

static size_t one_piece_a_unit(const sl_storage *storage, sl_portion portion) {
    (void)storage;
    return portion.units.count;
}

/* Some elements of a constant. */
typedef struct stretch {
    int64_t first, count;
} stretch;

static stretch elements_in_unit(const sl_storage *storage, size_t unit) {
    size_t size = sl_dtype_bytes(sl_recipe_of(storage)->constant->tensor.dtype);
    size_t first = unit * storage->unit_bytes;
    size_t bytes = sl_size_min(storage->unit_bytes, storage->bytes - first);
    return (stretch){(int64_t)(first / size), (int64_t)(bytes / size)};
}

static sl_span locate_plain(const sl_storage *storage, sl_portion portion, size_t piece) {
    stretch part = elements_in_unit(storage, portion.units.first + piece);
    return sl_constant_span(sl_recipe_of(storage)->constant, part.first, part.count);
}

static sl_status restore_plain(const sl_storage *storage, const sl_piece *piece) {
    stretch part = elements_in_unit(storage, piece->portion.units.first + piece->index);
    return sl_constant_read_from(sl_recipe_of(storage)->constant, piece->ring, part.first,
                                 part.count,
                                 (char *)piece->to + piece->index * storage->unit_bytes);
}

void sl_recipe_plain(sl_recipe *recipe, const sl_constant *constant) {
    static const sl_way_back way_back = {one_piece_a_unit, locate_plain, restore_plain, verify};
    size_t bytes = sl_tensor_bytes(&constant->tensor);
    size_t unit = constant->varint_bytes ? bytes : PIECE_BYTES;
    *recipe = (sl_recipe){.storage = {.way_back = &way_back,
                                      .bytes = bytes,
                                      .unit_bytes = unit,
                                      .unit_count = (bytes + unit - 1) / unit},
                          .constant = constant,
                          .version = constant->tensor.version};
    recipe->storage.span = sl_constant_span(constant, 0, sl_tensor_count(&constant->tensor));
}

/* Some rows of some panels of one matrix. It is `runs` runs of `length` elements of the constant,
 * `stride` apart: a run for each of its columns, or else for each of its rows. */
typedef struct patch {
    int64_t first, runs, length, stride;
    int64_t columns;      /* 0 if there is nothing to do */
    int64_t place;        /* in the portion, in elements */
    int64_t panel_stride; /* there */
} patch;

/* Pieces are a grid over the panels and rows of each matrix that a portion has units of. */
typedef struct grid {
    int64_t first_matrix, matrices;
    int64_t first_panel, panels; /* of each; all of them, if there are several matrices */
    int64_t first_row, rows;
    int64_t piece_panels, piece_rows;
    int64_t across, down;
} grid;

static int64_t column_stride(const sl_recipe *recipe) {
    return recipe->packing.view.strides[recipe->packing.view.rank - 1];
}

static int64_t element_bytes(const sl_recipe *recipe) {
    return sl_panel_element_bytes(recipe->packing.format);
}

static int64_t piece_elements(const sl_recipe *recipe) {
    return (int64_t)PIECE_BYTES / element_bytes(recipe);
}

/* The rows in a layer. */
static int64_t group_of(const sl_recipe *recipe) {
    return recipe->packed.dims[4];
}

/* Rows are the last depth axis. Any before it are taps. */
static int row_axis(const sl_recipe *recipe) {
    return recipe->packing.view.rank - 2;
}

static int64_t tap_count(const sl_recipe *recipe) {
    return sl_tensor_span(&recipe->packing.view, recipe->packing.batch_rank, row_axis(recipe));
}

/* How many elements lie from the first of a column to its last. */
static int64_t column_reach(const sl_packing *packing) {
    int64_t reach = 1;
    for (int axis = packing->batch_rank; axis < packing->view.rank - 1; axis++) {
        reach += (packing->view.dims[axis] - 1) * packing->view.strides[axis];
    }
    return reach;
}

/* Whether each column is a block of its own in the file, as in a convolution's weights. */
static bool is_by_column(const sl_recipe *recipe) {
    const sl_tensor *view = &recipe->packing.view;
    int64_t reach = column_reach(&recipe->packing);
    bool compact = reach <= 2 * recipe->packed.dims[2] * group_of(recipe);
    return compact && (view->dims[view->rank - 1] == 1 || reach <= column_stride(recipe));
}

/* Whether each row is, with every column's taps in turn. A MatMul's weights have one tap, and a
 * transposed convolution's have more. */
static bool is_by_row(const sl_recipe *recipe) {
    const sl_tensor *view = &recipe->packing.view;
    int64_t taps = 1;
    for (int axis = row_axis(recipe) - 1; axis >= recipe->packing.batch_rank; axis--) {
        if (view->dims[axis] > 1 && view->strides[axis] != taps) {
            return false;
        }
        taps *= view->dims[axis];
    }
    return column_stride(recipe) == taps;
}

/* Whether it goes by columns that are so few and so long that they are better read in parts. */
static bool is_slender(const sl_recipe *recipe) {
    const int64_t *dims = recipe->packed.dims;
    return is_by_column(recipe) && tap_count(recipe) == 1 &&
           recipe->packing.view.strides[row_axis(recipe)] == 1 &&
           dims[1] * dims[3] <= SLENDER_COLUMNS && recipe->storage.unit_bytes > SL_MIB;
}

static grid grid_of(const sl_recipe *recipe, sl_portion portion) {
    const int64_t *dims = recipe->packed.dims;
    int64_t first = (int64_t)portion.units.first;
    int64_t count = (int64_t)portion.units.count;
    grid made = {.first_matrix = first / dims[1],
                 .matrices = (first + count - 1) / dims[1] + 1 - first / dims[1],
                 .first_row = (int64_t)portion.first_layer * group_of(recipe)};
    made.rows = recipe->packing.view.dims[row_axis(recipe)] - made.first_row;
    if (portion.layers) {
        made.rows = sl_min(made.rows, (int64_t)portion.layers * group_of(recipe));
    }
    made.first_panel = made.matrices == 1 ? first % dims[1] : 0;
    made.panels = made.matrices == 1 ? count : dims[1];
    if (is_by_column(recipe)) {
        made.piece_panels =
            sl_max(piece_elements(recipe) / (column_reach(&recipe->packing) * dims[3]), 1);
        made.piece_rows = is_slender(recipe) ? SLENDER_PIECE_ROWS : made.rows;
    } else {
        int64_t length = dims[3] * tap_count(recipe); /* of a panel's row, in the file */
        made.piece_panels =
            sl_clamp(PIECE_ROW_BYTES / element_bytes(recipe) / length, 1, made.panels);
        made.piece_rows =
            sl_max(piece_elements(recipe) / (made.piece_panels * length * group_of(recipe)), 1) *
            group_of(recipe);
    }
    made.across = sl_max(sl_divide_up(made.panels, made.piece_panels), 1);
    made.down = sl_max(sl_divide_up(made.rows, made.piece_rows), 1);
    return made;
}

static size_t count_packed_pieces(const sl_storage *storage, sl_portion portion) {
    grid pieces = grid_of(sl_recipe_of(storage), portion);
    return (size_t)(pieces.matrices * pieces.down * pieces.across);
}

static patch patch_of(const sl_recipe *recipe, sl_portion portion, int64_t index) {
    const sl_tensor *view = &recipe->packing.view;
    int64_t width = recipe->packed.dims[3];
    grid pieces = grid_of(recipe, portion);
    int64_t matrix = pieces.first_matrix + index / (pieces.across * pieces.down);
    int64_t row = index / pieces.across % pieces.down * pieces.piece_rows;
    int64_t origin = (int64_t)portion.units.first - matrix * recipe->packed.dims[1];
    int64_t panel = pieces.first_panel + index % pieces.across * pieces.piece_panels;
    int64_t end = sl_min(panel + pieces.piece_panels, origin + (int64_t)portion.units.count);
    panel = sl_max(panel, origin);
    int64_t depth = sl_panel_rows(recipe->packing.format, pieces.rows) * tap_count(recipe);
    patch made = {
        .first = recipe->offset + sl_packing_batch_offset(&recipe->packing, matrix) +
                 panel * width * column_stride(recipe),
        .columns = sl_max(sl_min(end * width, view->dims[view->rank - 1]) - panel * width, 0),
        .place = ((panel - origin) * depth + row) * width,
        .panel_stride = depth * width,
    };
    int64_t rows = sl_min(pieces.piece_rows, pieces.rows - row);
    made.first += (pieces.first_row + row) * view->strides[row_axis(recipe)];
    if (is_by_column(recipe)) {
        made.runs = made.columns;
        made.length = is_slender(recipe) ? rows : column_reach(&recipe->packing);
        made.stride = column_stride(recipe);
    } else {
        made.runs = rows;
        made.length = made.columns * tap_count(recipe);
        made.stride = view->strides[row_axis(recipe)];
    }
    return made;
}

static int64_t reach_of(const patch *part) {
    return (part->runs - 1) * part->stride + part->length;
}

static sl_span locate_packed(const sl_storage *storage, sl_portion portion, size_t piece) {
    const sl_recipe *recipe = sl_recipe_of(storage);
    patch part = patch_of(recipe, portion, (int64_t)piece);
    return part.columns ? sl_constant_span(recipe->constant, part.first, reach_of(&part))
                        : (sl_span){0};
}

/* Reads a patch's runs into scratch, and leaves out the gaps. */
static sl_status read_runs(const sl_constant *constant, const sl_piece *piece, const patch *part) {
    char *to = piece->scratch;
    int64_t run_bytes = part->length * (int64_t)sl_dtype_bytes(constant->tensor.dtype);
    if (part->stride == part->length) {
        return sl_constant_read_from(constant, piece->ring, part->first, reach_of(part), to);
    }
    for (int64_t i = 0; i < part->runs; i++) {
        SL_TRY(sl_constant_read_from(constant, piece->ring, part->first + i * part->stride,
                                     part->length, to + i * run_bytes));
    }
    return SL_OK;
}

/* A patch that can be packed from where the disk has put it, or NULL. See sl_pack on alignment. */
static const char *find_in_ring(const sl_recipe *recipe, const sl_constant *constant,
                                const sl_ring *ring, const patch *part) {
    const void *found = sl_constant_find(constant, ring, part->first, reach_of(part));
    bool is_plain_copy = !is_by_column(recipe) && tap_count(recipe) == 1 &&
                         part->columns % recipe->packed.dims[3] == 0;
    bool is_narrow = recipe->packing.format != SL_PANELS_FLOAT32;
    return is_plain_copy || is_narrow || (uintptr_t)found % sizeof(float) == 0 ? found : NULL;
}

static sl_status restore_packed(const sl_storage *storage, const sl_piece *piece) {
    const sl_recipe *recipe = sl_recipe_of(storage);
    patch part = patch_of(recipe, piece->portion, (int64_t)piece->index);
    if (part.columns == 0) {
        return SL_OK;
    }
    sl_constant constant = *recipe->constant;
    constant.tensor.dtype = recipe->packing.view.dtype; /* halves may be wanted as they are */
    int64_t size = element_bytes(recipe);
    char *panels = (char *)piece->to + part.place * size;
    const char *from = find_in_ring(recipe, &constant, piece->ring, &part);
    if (!from) {
        SL_TRY(read_runs(&constant, piece, &part));
        from = piece->scratch;
        part.stride = part.length;
    }
    if (is_by_column(recipe)) {
        sl_packing staged = recipe->packing;
        staged.view.strides[staged.view.rank - 1] = part.stride;
        if (is_slender(recipe)) { /* a piece is within one panel */
            staged.view.dims[row_axis(recipe)] = part.length;
        }
        sl_pack_columns(&staged, recipe->kernels, from, part.columns, panels);
        return SL_OK;
    }
    int64_t taps = tap_count(recipe);
    for (int64_t tap = 0; tap < taps; tap++) {
        recipe->kernels->pack(&(sl_pack){.rows = part.runs,
                                         .columns = part.columns,
                                         .from = from + tap * size,
                                         .row_stride = part.stride,
                                         .column_stride = taps,
                                         .panels = panels + tap * (part.panel_stride / taps) * size,
                                         .panel_stride = part.panel_stride,
                                         .format = recipe->packing.format,
                                         .is_signed = constant.tensor.dtype == SL_INT8});
    }
    return SL_OK;
}

static sl_span span_of_view(const sl_recipe *recipe) {
    const sl_tensor *view = &recipe->packing.view;
    int64_t reach = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        reach += (view->dims[axis] - 1) * view->strides[axis];
    }
    return sl_constant_span(recipe->constant, recipe->offset, reach);
}

/* Only if widening is all that reading the constant does. */
static sl_packing keep_halves(const sl_constant *constant, sl_packing packing) {
    bool is_half = constant->stored == SL_FLOAT16 || constant->stored == SL_BFLOAT16;
    if (packing.takes_halves && is_half && !constant->data && !constant->scales) {
        packing.view.dtype = constant->stored;
        packing.format = constant->stored == SL_FLOAT16 ? SL_PANELS_FLOAT16 : SL_PANELS_BFLOAT16;
    }
    return packing;
}

bool sl_recipe_packed(sl_recipe *recipe, const sl_constant *constant, int64_t offset,
                      const sl_packing *packing, const sl_kernels *kernels) {
    static const sl_way_back way_back = {count_packed_pieces, locate_packed, restore_packed,
                                         verify};
    const sl_tensor *view = &packing->view;
    sl_packing kept = keep_halves(constant, *packing);
    sl_tensor packed = sl_packed_tensor(&kept, kernels);
    int64_t size = sl_panel_element_bytes(kept.format);
    *recipe = (sl_recipe){.storage = {.way_back = &way_back,
                                      .bytes = sl_tensor_bytes(&packed),
                                      .unit_bytes = (size_t)(packed.strides[1] * size),
                                      .unit_count = (size_t)(packed.dims[0] * packed.dims[1])},
                          .constant = constant,
                          .version = constant->tensor.version,
                          .kernels = kernels,
                          .packing = kept,
                          .offset = offset,
                          .packed = packed};
    bool forward = !constant->varint_bytes && sl_tensor_count(view) > 0;
    for (int axis = 0; axis < view->rank; axis++) {
        forward = forward && (view->dims[axis] == 1 || view->strides[axis] > 0);
    }
    if (!forward) {
        return false;
    }
    bool by_column = is_by_column(recipe);
    bool slender = is_slender(recipe);
    int64_t run = slender ? SLENDER_PIECE_ROWS : column_reach(packing);
    int64_t columns = sl_min(view->dims[view->rank - 1], kernels->panel_width);
    int64_t least = (by_column ? run : tap_count(recipe) * group_of(recipe)) * columns;
    recipe->storage.scratch_bytes = sl_size_max(PIECE_BYTES, (size_t)(least * size));
    recipe->storage.span = span_of_view(recipe);
    bool has_layers = by_column ? slender : tap_count(recipe) == 1;
    recipe->storage.depth = has_layers ? (size_t)packed.dims[2] : 0;
    return by_column || is_by_row(recipe);
}

bool sl_recipes_equal(const sl_recipe *a, const sl_recipe *b) {
    return a->constant == b->constant && a->version == b->version && a->kernels == b->kernels &&
           a->offset == b->offset && a->packing.batch_rank == b->packing.batch_rank &&
           a->packing.format == b->packing.format &&
           sl_tensor_same_layout(&a->packing.view, &b->packing.view);
}
