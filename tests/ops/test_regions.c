/* Operators compute any region alike: the same bits, from its footprint alone, and nothing else. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/poison.h"
#include "examples.h"
#include "ops/call.h"
#include "ops/convolution/geometry.h"
#include "ops/product/product.h"
#include "ops/support.h"
#include "support/check.h"

enum {
    UNWRITTEN = 0xff /* as a float32 it is NaN, and as an index -1 */
};

/* How the inputs lie in memory, as far as the operator allows. */
typedef enum arrangement {
    ROW_MAJOR,
    CHANNELS_LAST,
    SCATTERED, /* backwards, with gaps */
    ARRANGEMENT_COUNT
} arrangement;

/* One example, inferred and arranged, with random inputs. */
typedef struct bench {
    sl_arena arena;
    sl_call call;
    sl_tensor inputs[MOST_INPUTS], outputs[MOST_OUTPUTS];
    void *contents[MOST_INPUTS];
    sl_tensor content_layouts[MOST_INPUTS];
    uint64_t seed;
} bench;

/* Exactly sized, so that the sanitizers see any overrun. */
static void *unwritten(size_t bytes) {
    void *block = NULL;
    assert_int_equal(posix_memalign(&block, SL_CACHE_LINE, sl_size_max(bytes, 1)), 0);
    return memset(block, UNWRITTEN, bytes);
}

/* Integers are small enough to be indices. */
static void add_input(bench *b, size_t input, sl_tensor tensor, const char *values) {
    b->inputs[input] = b->content_layouts[input] = tensor;
    b->call.inputs[input] = &b->inputs[input];
    b->call.input_count = input + 1;
    assert_ok(sl_arena_allocate(&b->arena, 1, sl_tensor_bytes(&tensor), &b->contents[input]));
    b->call.known[input] = values ? b->contents[input] : NULL;
    char *element = b->contents[input];
    for (int64_t i = 0; i < sl_tensor_count(&tensor); i++) {
        char *end = NULL;
        float spread = sl_dtype_is_float(tensor.dtype) ? 1 : 3;
        float value = values ? strtof(values, &end) : spread * random_float(&b->seed);
        values = end;
        value = sl_dtype_is_float(tensor.dtype) ? value : truncf(value);
        sl_convert(element, tensor.dtype, 1, &value, SL_FLOAT32, 1, 1);
        element += sl_dtype_bytes(tensor.dtype);
    }
}

static void add_input_from(bench *b, size_t input, const char *text) {
    static const char letters[] = "incuhdb";
    static const sl_dtype types[] = {SL_INT64,   SL_INT32,   SL_INT8, SL_UINT8,
                                     SL_FLOAT16, SL_FLOAT64, SL_BOOL, SL_FLOAT32};
    sl_tensor tensor = {.dtype = types[strcspn(letters, (char[]){*text, '\0'})]};
    text += strspn(text, letters);
    text += strspn(text, " ");
    for (char *end = NULL; *text && *text != '='; text = end + strspn(end, " ")) {
        tensor.dims[tensor.rank++] = strtol(text, &end, 10);
    }
    sl_tensor_set_dense(&tensor);
    add_input(b, input, tensor, *text ? text + 1 : NULL);
}

static void parse(bench *b, const example *e) {
    const sl_op *op = row_of(e);
    assert_non_null(op);
    void *params = NULL;
    assert_ok(sl_arena_allocate(&b->arena, 1, op->params_size, &params));
    sl_attributes attributes = {.items = e->attributes, .opset = opset_of(e)};
    while (e->attributes[attributes.count].name) {
        attributes.count++;
    }
    assert_ok(op->parse ? op->parse(&attributes, params) : SL_OK);
    assert_ok(sl_attributes_finish(&attributes));
    b->call = (sl_call){.op = op,
                        .opset = opset_of(e),
                        .params = e->name ? params : e->params,
                        .input_count = MOST_INPUTS,
                        .output_count = 1 + e->extra_outputs};
}

/* As the planner does: an input keeps its strides if the operator takes them. */
static void arrange_input(bench *b, size_t input, arrangement how) {
    sl_tensor *tensor = &b->inputs[input];
    if (how == CHANNELS_LAST && tensor->rank > 2) {
        sl_tensor_set_channels_last(tensor);
    }
    int scattered_axes = tensor->rank - (sl_call_layout(&b->call, input) == SL_LAYOUT_ROWS);
    for (int axis = 0; how == SCATTERED && axis < scattered_axes; axis++) {
        tensor->strides[axis] *= -2;
    }
    sl_layout layout = sl_call_layout(&b->call, input);
    if (layout == SL_LAYOUT_CHANNELS_LAST ||
        (layout != SL_LAYOUT_PANELS && !sl_layout_holds(layout, tensor))) {
        sl_layout_apply(layout, tensor);
    }
}

static void fuse(bench *b) {
    sl_call *call = &b->call;
    const sl_tensor *y = call->outputs[0];
    size_t next = call->op->max_inputs;
    call->fused = (sl_fused){.clamps = true, .low = -1.5F, .high = 2};
    if (!sl_input_of(call, 2)) {
        int axis = call->op->traits & SL_OP_CHANNELS ? 1 : y->rank - 1;
        int64_t columns = axis < 0 ? 1 : y->dims[axis];
        call->fused.bias = next++;
        add_input(b, call->fused.bias,
                  (sl_tensor){.dtype = SL_FLOAT32, .rank = 1, .dims = {columns}, .strides = {1}},
                  NULL);
    }
    call->fused.residual = next;
    add_input(b, next, *y, NULL);
}

static void set_up(bench *b, const example *e, arrangement how) {
    *b = (bench){.arena = {.allocator = sl_system_allocator()}, .seed = 1};
    sl_call *call = &b->call;
    parse(b, e);
    assert_ok(sl_kernels_select(&call->kernels));
    assert_ok(sl_call_allocate(call, &b->arena));
    for (size_t i = 0; e->inputs[i]; i++) {
        if (e->inputs[i][0] != '-') {
            add_input_from(b, i, e->inputs[i]);
        }
    }
    for (size_t i = 0; i < call->output_count; i++) {
        call->outputs[i] = &b->outputs[i];
    }
    assert_ok(sl_call_infer(call));
    for (size_t i = 0; i < call->output_count; i++) {
        assert_int_equal(sl_call_output_type(call, i), b->outputs[i].dtype);
    }
    for (size_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i]) {
            arrange_input(b, i, how);
        }
    }
    if (call->op->arrange) {
        call->op->arrange(call);
    }
    if (e->fused) {
        fuse(b);
    }
}

/* Memory for no more of a tensor than lies from a region's lowest address to its highest. */
typedef struct span {
    char *block;
    size_t bytes;
    int64_t first; /* the block's offset from element 0, in bytes */
    char *origin;  /* where element 0 would be */
} span;

static span span_of(const sl_tensor *tensor, const sl_region *region) {
    int64_t size = (int64_t)sl_dtype_bytes(tensor->dtype);
    int64_t low = sl_region_offset(region, tensor);
    int64_t count = 1;
    bool empty = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = (region->count[axis] - 1) * tensor->strides[axis];
        low += sl_min(reach, 0);
        count += llabs(reach);
        empty |= region->count[axis] == 0;
    }
    span made = {.bytes = empty ? 0 : (size_t)(count * size), .first = low * size};
    made.block = unwritten(made.bytes);
    made.origin = made.block - made.first;
    return made;
}

/* Has AddressSanitizer watch the gaps in a span too, as finely as it can. */
static void fence(const span *memory, const sl_tensor *tensor, const sl_region *region) {
    int64_t size = (int64_t)sl_dtype_bytes(tensor->dtype);
    sl_poison(memory->block, sl_size_max(memory->bytes, 1));
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, region, &tensor, 1); more; more = sl_walk_next(&walk)) {
        int64_t run = walk.step[0] == 1 ? walk.length : 1;
        for (int64_t i = 0; i < walk.length; i += run) {
            sl_unpoison(memory->origin + (walk.offset[0] + i * walk.step[0]) * size,
                        (size_t)(run * size));
        }
    }
}

static sl_region footprint_of(const sl_call *call, size_t input, const sl_region *region) {
    const sl_tensor *tensor = call->inputs[input];
    sl_region needed = sl_region_whole(tensor);
    call->op->footprint(call, input, region, &needed);
    for (int axis = 0; axis < tensor->rank; axis++) {
        assert_in_range(needed.start[axis], 0, tensor->dims[axis]);
        assert_in_range(needed.start[axis] + needed.count[axis], needed.start[axis],
                        tensor->dims[axis]);
    }
    return needed;
}

/* Copies one row of a view to its place in each panel. */
static void pack_row(const sl_packing *packing, const char *from, sl_range columns, int64_t width,
                     int64_t rows, char *to) {
    const sl_tensor *view = &packing->view;
    int64_t size = (int64_t)sl_dtype_bytes(view->dtype);
    for (int64_t n = 0; n < columns.count; n++) {
        char *element =
            to + (n / width * width * rows + n % width * sl_panel_group(packing->format)) * size;
        memcpy(element, from + (columns.first + n) * view->strides[view->rank - 1] * size,
               (size_t)size);
        *(uint8_t *)element ^= (uint8_t)(view->dtype == SL_INT8 ? 0x80 : 0);
    }
}

/* Packs an input as the planner does. With one batch, only the panels under the region. */
static span pack(sl_job *job, size_t input, const char *data) {
    sl_packing packing;
    job->call->op->packing(job->call, input, &packing);
    sl_tensor view = packing.view;
    int last = view.rank - 1;
    int64_t size = (int64_t)sl_dtype_bytes(view.dtype);
    int64_t width = job->call->kernels->panel_width;
    int64_t group = sl_panel_group(packing.format);
    int64_t run = sl_panel_rows(packing.format, view.dims[last - 1]);
    int64_t rows = sl_tensor_span(&view, packing.batch_rank, last - 1) * run;
    int64_t batches = sl_tensor_span(&view, 0, packing.batch_rank);
    sl_range columns = {0, view.dims[last]};
    if (packing.output_axis >= 0 && batches == 1) {
        columns = (sl_range){job->region.start[packing.output_axis],
                             job->region.count[packing.output_axis]};
        assert_int_equal(columns.first % width, 0);
        job->first_panel = packing.follows ? job->first_panel : columns.first / width;
    }
    int64_t matrix = sl_panels_size(job->call->kernels, rows, columns.count);
    span panels = {.bytes = (size_t)(batches * matrix * size)};
    panels.block = memset(unwritten(panels.bytes), 0, panels.bytes);
    panels.origin = panels.block - (packing.follows ? columns.first * rows * size : 0);
    sl_region at = {0};
    for (int64_t i = 0; i < sl_tensor_span(&view, 0, last); i++) {
        int64_t row = i / view.dims[last - 1] * run + at.start[last - 1];
        int64_t place = row / rows * matrix + (row % rows - row % group) * width + row % group;
        pack_row(&packing, data + sl_region_offset(&at, &view) * size, columns, width, rows,
                 panels.block + place * size);
        sl_next_index(at.start, view.dims, last);
    }
    return panels;
}

/* An input as `run` takes it. If `strict`, what is outside the footprint is absent or NaN. */
static span present(const bench *b, sl_job *job, size_t input, bool strict) {
    const sl_call *call = job->call;
    const sl_tensor *tensor = call->inputs[input];
    bool packs = input < call->op->max_inputs && sl_call_layout(call, input) == SL_LAYOUT_PANELS;
    sl_region whole = sl_region_whole(tensor);
    sl_region needed = strict ? footprint_of(call, input, &job->region) : whole;
    span memory = span_of(tensor, packs ? &whole : &needed);
    sl_copy_region(call->kernels, &needed, tensor, memory.origin, &b->content_layouts[input],
                   b->contents[input]);
    if (!packs) {
        fence(&memory, tensor, &needed);
        return memory;
    }
    span panels = pack(job, input, memory.origin);
    free(memory.block);
    return panels;
}

/* Output 0 is computed in a span of its own. If `strict`, the residual is in that memory too. */
static void compute(const bench *b, const sl_work *work, const sl_region *region,
                    void *const *outputs, bool strict) {
    const sl_call *call = &b->call;
    const sl_tensor *y = call->outputs[0];
    span result = span_of(y, region);
    memcpy(result.block, (char *)outputs[0] + result.first, result.bytes);
    fence(&result, y, region);
    span owned[MOST_INPUTS] = {0};
    const void *inputs[MOST_INPUTS] = {0};
    sl_job job = {.call = call,
                  .inputs = inputs,
                  .outputs =
                      (void *[MOST_OUTPUTS]){result.origin, outputs[1], outputs[2], outputs[3]},
                  .region = *region,
                  .scratch = unwritten(work->scratch_bytes)};
    for (size_t i = 0; i < call->input_count; i++) {
        owned[i] = call->inputs[i] ? present(b, &job, i, strict) : (span){0};
        inputs[i] = owned[i].origin;
    }
    if (strict && call->fused.residual) {
        sl_copy_region(call->kernels, region, y, result.origin, y, inputs[call->fused.residual]);
        inputs[call->fused.residual] = result.origin;
    }
    assert_ok(call->op->run(&job));
    sl_unpoison(result.block, result.bytes);
    memcpy((char *)outputs[0] + result.first, result.block, result.bytes);
    for (size_t i = 0; i < call->input_count; i++) {
        free(owned[i].block);
    }
    free(result.block);
    free(job.scratch);
}

static void make_outputs(const bench *b, void **outputs) {
    for (size_t i = 0; i < MOST_OUTPUTS; i++) {
        outputs[i] = unwritten(sl_tensor_bytes(&b->outputs[i]));
    }
}

static void free_outputs(void **outputs) {
    for (size_t i = 0; i < MOST_OUTPUTS; i++) {
        free(outputs[i]);
    }
}

static void compute_all(bench *b, unsigned threads, void **outputs, bool strict) {
    sl_work work;
    assert_ok(sl_call_prepare(&b->call, threads, &work));
    make_outputs(b, outputs);
    sl_region whole = sl_region_whole(&b->outputs[0]);
    for (size_t i = 0; i < sl_work_tile_count(&work); i++) {
        sl_region tile;
        if (sl_work_tile(&work, &whole, i, &tile)) {
            compute(b, &work, &tile, outputs, strict);
        }
    }
}

/* A random part of a random tile, starting on grains. */
static sl_region random_region(bench *b, const sl_work *work) {
    sl_region whole = sl_region_whole(work->output);
    sl_region region;
    while (!sl_work_tile(work, &whole, random_next(&b->seed) % sl_work_tile_count(work), &region)) {
    }
    for (const sl_cut *cut = work->cuts; cut < work->cuts + work->cut_count; cut++) {
        int64_t grains = sl_divide_up(region.count[cut->axis], cut->grain);
        int64_t first = (int64_t)(random_next(&b->seed) % (uint64_t)grains);
        int64_t count = 1 + (int64_t)(random_next(&b->seed) % (uint64_t)(grains - first));
        region.start[cut->axis] += first * cut->grain;
        region.count[cut->axis] =
            sl_min(count * cut->grain, region.count[cut->axis] - first * cut->grain);
    }
    return region;
}

static void check_random_region(bench *b, const sl_work *work, const void *expected) {
    const sl_tensor *y = work->output;
    sl_region region = random_region(b, work);
    void *outputs[MOST_OUTPUTS] = {0};
    make_outputs(b, outputs);
    compute(b, work, &region, outputs, true);
    void *wanted = unwritten(sl_tensor_bytes(y));
    sl_copy_region(b->call.kernels, &region, y, wanted, y, expected);
    assert_memory_equal(outputs[0], wanted, sl_tensor_bytes(y));
    free(wanted);
    free_outputs(outputs);
}

static void check_regions(const example *e, arrangement how) {
    bench b;
    set_up(&b, e, how);
    void *expected[MOST_OUTPUTS] = {0};
    compute_all(&b, 1, expected, false);
    const float *y = expected[0];
    for (int64_t i = 0; b.outputs[0].dtype == SL_FLOAT32 && i < sl_tensor_count(&b.outputs[0]);
         i++) {
        assert_true(!isnan(y[i])); /* or poison would not show */
    }
    for (unsigned threads = 1; threads <= 7; threads += threads < 3 ? 1 : 4) {
        void *outputs[MOST_OUTPUTS] = {0};
        compute_all(&b, threads, outputs, true);
        for (size_t i = 0; i < b.call.output_count; i++) {
            assert_memory_equal(outputs[i], expected[i], sl_tensor_bytes(&b.outputs[i]));
        }
        free_outputs(outputs);

        sl_work work;
        assert_ok(sl_call_prepare(&b.call, threads, &work));
        for (int i = 0; i < 6; i++) {
            check_random_region(&b, &work, expected[0]);
        }
    }
    free_outputs(expected);
    sl_arena_clear(&b.arena);
}

static void regions_agree_with_the_whole(void **state) {
    for (int how = 0; how < ARRANGEMENT_COUNT; how++) {
        check_regions(*state, (arrangement)how);
    }
}

static bool has_example(const sl_op *op) {
    for (const example *e = examples; e < examples + SL_COUNT_OF(examples); e++) {
        const sl_op *row = row_of(e);
        if (row->footprint == op->footprint && row->prepare == op->prepare && row->run == op->run) {
            return true;
        }
    }
    return false;
}

/* Rows that share these three functions differ only in the arithmetic on an element. */
static void every_row_that_can_be_cut_has_a_footprint_and_an_example(void **state) {
    (void)state;
    for (const sl_op_family *const *family = sl_op_families; *family; family++) {
        for (const sl_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++) {
            if ((op->prepare || op->footprint) && !has_example(op)) {
                fail_msg("%s (opset %d) has no footprint or no example", op->name, op->since);
            }
        }
    }
}

static const struct {
    example call;
    size_t input;
    sl_range band, needed; /* along axis 2 */
} bands[] = {
    /* clang-format off */
    {{"ConvTranspose", .inputs = {"1 2 9 3", "2 2 2 2"}, {INTS("strides", 2, 2)}},
     0, {4, 4}, {2, 2}},
    {{"ConvTranspose", .inputs = {"1 2 9 3", "2 2 4 4"},
      {INTS("strides", 2, 2), INTS("pads", 1, 1, 1, 1)}},
     0, {4, 4}, {1, 4}},
    {{"Resize", .inputs = {"1 2 9 3", "-", "4 = 1 1 2 2"}}, 0, {4, 4}, {2, 2}},
    {{"Resize", .inputs = {"1 2 9 3", "-", "4 = 1 1 2 2"}, {TEXT("mode", "linear")}},
     0, {4, 4}, {1, 4}},
    {{"Concat", .inputs = {"1 2 5 3", "1 2 9 3"}, {INT("axis", 2)}}, 0, {4, 4}, {4, 1}},
    {{"Concat", .inputs = {"1 2 5 3", "1 2 9 3"}, {INT("axis", 2)}}, 1, {4, 4}, {0, 3}},
    {{"Concat", .inputs = {"1 2 5 3", "1 2 9 3"}, {INT("axis", 2)}}, 1, {0, 4}, {0, 0}},
    {{"Pad", .inputs = {"1 2 9", "i 6 = 0 0 3 0 0 3"}}, 0, {0, 3}, {0, 0}},
    {{"Pad", .inputs = {"1 2 9", "i 6 = 0 0 3 0 0 3"}, {TEXT("mode", "reflect")}},
     0, {0, 5}, {0, 4}},
    {{"Tile", .inputs = {"1 2 9", "i 3 = 1 1 3"}}, 0, {11, 4}, {2, 4}},
    {{"DepthToSpace", .inputs = {"1 8 9 3"}, {INT("blocksize", 2)}}, 0, {4, 4}, {2, 2}},
    {{"SpaceToDepth", .inputs = {"1 2 18 4"}, {INT("blocksize", 2)}}, 0, {4, 4}, {8, 8}},
    {{"CenterCropPad", .inputs = {"1 2 9", "i 3 = 1 2 15"}}, 0, {1, 4}, {0, 2}},
    {{"ScatterElements", .inputs = {"3 2 9", "i 1 2 6", "1 2 6"}}, 2, {4, 4}, {4, 2}},
    {{"Einsum", .inputs = {"9 2 9", "2 3 4"}, {TEXT("equation", "iji,jkl->kli")}},
     0, {4, 4}, {4, 4}},
    {{"DequantizeLinear", .inputs = {"c 1 2 30", "1 2 8"}, {INT("axis", 2), INT("block_size", 4)}},
     1, {6, 4}, {1, 2}},
    /* clang-format on */
};

static void a_band_of_rows_needs_only_the_rows_under_it(void **state) {
    (void)state;
    for (size_t i = 0; i < SL_COUNT_OF(bands); i++) {
        bench b;
        set_up(&b, &bands[i].call, CHANNELS_LAST);
        sl_work work;
        assert_ok(sl_call_prepare(&b.call, 1, &work));
        sl_region band = sl_region_whole(work.output);
        band.start[2] = bands[i].band.first;
        band.count[2] = bands[i].band.count;
        sl_region needed = footprint_of(&b.call, bands[i].input, &band);
        assert_int_equal(needed.start[2], bands[i].needed.first);
        assert_int_equal(needed.count[2], bands[i].needed.count);
        sl_arena_clear(&b.arena);
    }
}

static void prepare_says_whether_contents_can_be_refused(void **state) {
    (void)state;
    static const struct {
        example call;
        bool may_refuse;
    } cases[] = {
        {{"Div", .inputs = {"i 3", "i 3"}}, true},
        {{"Mod", .inputs = {"i 3", "i 3"}}, true},
        {{"Div", .inputs = {"3", "3"}}, false},
        {{"Mul", .inputs = {"i 3", "i 3"}}, false},
        {{"Gather", .inputs = {"3", "i 2"}}, true},
        {{"GatherElements", .inputs = {"3", "i 2"}}, true},
        {{"GatherND", .inputs = {"3", "i 1"}}, true},
        {{"ScatterElements", .inputs = {"3", "i 2", "2"}}, true},
        {{"ScatterND", .inputs = {"3", "i 2 1", "2"}}, true},
        {{"ReverseSequence", .inputs = {"3 2", "i 2"}}, true},
        {{"Attention", .inputs = {"1 1 2 3", "1 1 2 3", "1 1 2 3"}}, false},
        {{"Attention", .inputs = {"1 1 2 3", "1 1 2 3", "1 1 2 3", "-", "-", "-", "i 1"}}, true},
    };
    for (size_t i = 0; i < SL_COUNT_OF(cases); i++) {
        bench b;
        set_up(&b, &cases[i].call, ROW_MAJOR);
        sl_work work;
        assert_ok(sl_call_prepare(&b.call, 1, &work));
        assert_int_equal(work.may_refuse, cases[i].may_refuse);
        sl_arena_clear(&b.arena);
    }
}

static void check_finish(const bench *b, const float *finished, const float *plain) {
    const sl_tensor *y = &b->outputs[0];
    const sl_fused *fused = &b->call.fused;
    const float *bias = b->contents[fused->bias];
    const float *residual = b->contents[fused->residual];
    for (int64_t i = 0; i < sl_tensor_count(y); i++) { /* columns are innermost in memory */
        float value = plain[i];
        if (fused->bias) {
            value += bias[i % b->inputs[fused->bias].dims[0]];
        }
        value = fminf(fmaxf(value + residual[i], fused->low), fused->high);
        assert_true(finished[i] == value);
    }
}

static void a_fused_finish_equals_its_separate_steps(void **state) {
    (void)state;
    for (const example *e = examples; e < examples + SL_COUNT_OF(examples); e++) {
        if (!e->fused) {
            continue;
        }
        example unfused = *e;
        unfused.fused = false;
        bench benches[2];
        void *outputs[2][MOST_OUTPUTS];
        for (int i = 0; i < 2; i++) {
            set_up(&benches[i], i == 0 ? e : &unfused, ROW_MAJOR);
            compute_all(&benches[i], 1, outputs[i], false);
        }
        check_finish(&benches[0], outputs[0][0], outputs[1][0]);
        for (int i = 0; i < 2; i++) {
            free_outputs(outputs[i]);
            sl_arena_clear(&benches[i].arena);
        }
    }
}

int main(void) {
    struct CMUnitTest tests[SL_COUNT_OF(examples) + 4] = {
        [SL_COUNT_OF(examples)] = cmocka_unit_test(a_fused_finish_equals_its_separate_steps),
        cmocka_unit_test(every_row_that_can_be_cut_has_a_footprint_and_an_example),
        cmocka_unit_test(prepare_says_whether_contents_can_be_refused),
        cmocka_unit_test(a_band_of_rows_needs_only_the_rows_under_it)};
    char names[SL_COUNT_OF(examples)][100];
    for (size_t i = 0; i < SL_COUNT_OF(examples); i++) {
        const example *e = &examples[i];
        (void)snprintf(names[i], sizeof names[i], "regions of %s [%s] agree with the whole",
                       row_of(e)->name, e->inputs[0]);
        tests[i] = (struct CMUnitTest){.name = names[i],
                                       .test_func = regions_agree_with_the_whole,
                                       .initial_state = (void *)e};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
