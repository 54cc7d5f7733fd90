/* Operators compute any region alike: the same bits, from its footprint alone, and nothing else. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/attention.h"
#include "ops/call.h"
#include "ops/geometry.h"
#include "ops/product.h"
#include "ops/support.h"
#include "support/check.h"

enum {
    MOST_INPUTS = 8,
    MOST_OUTPUTS = 4,
    UNWRITTEN = 0xff /* as a float32 it is NaN, and as an index -1 */
};

typedef struct example {
    const char *name;                /* of an operator, or NULL for fused attention */
    const char *inputs[MOST_INPUTS]; /* dimensions */
    sl_attribute attributes[5];
    size_t extra_outputs;
    bool fused;         /* with a residual, a clamp and, if it has none, a bias */
    bool channels_last; /* input 0, where the operator takes any strides */
} example;

#define INT(key, value) \
    { .name = (key), .kind = SL_ATTRIBUTE_INT, .integer = (value) }
#define REAL(key, value) \
    { .name = (key), .kind = SL_ATTRIBUTE_FLOAT, .real = (value) }
#define INTS(key, ...)                                                                    \
    {                                                                                     \
        .name = (key), .kind = SL_ATTRIBUTE_INTS,                                         \
        .count = SL_COUNT_OF(((int64_t[]){__VA_ARGS__})), .integers = (const int64_t[]) { \
            __VA_ARGS__                                                                   \
        }                                                                                 \
    }

/* clang-format off */
static const example examples[] = {
    {"MatMul", .inputs = {"2 37 50", "50 203"}, .fused = true},
    {"MatMul", .inputs = {"5 300", "300 210"}, .fused = true},
    {"MatMul", .inputs = {"700 20", "20 70"}},
    {"MatMul", .inputs = {"3 1 25 40", "4 40 70"}, .fused = true},
    {"MatMul", .inputs = {"40", "5 40 70"}, .fused = true},
    {"MatMul", .inputs = {"5 90 70", "70"}, .fused = true},
    {"MatMul", .inputs = {"70", "70"}, .fused = true},
    {"MatMul", .inputs = {"13 0", "0 70"}, .fused = true},
    {"Gemm", .inputs = {"31 60", "150 60", "150"}, {INT("transB", 1)}, .fused = true},
    {"Gemm", .inputs = {"60 31", "60 150", "31 1"}, {INT("transA", 1), REAL("beta", 2)},
     .fused = true},
    {"Gemm", .inputs = {"31 60", "60 150"}, {REAL("alpha", 0.5F)}, .fused = true},
    {"Gemm", .inputs = {"3 2 60 31", "60 150", "2 1 150"}, {INT("transA", 1)}, .fused = true},
    {"Conv", .inputs = {"2 24 9 13", "70 24 1 1"}, .fused = true},
    {"Conv", .inputs = {"1 24 19 27", "70 24 1 1", "70"}, {INTS("strides", 2, 3)}},
    {"Conv", .inputs = {"2 70 9 15", "70 1 3 3", "70"},
     {INT("group", 70), INTS("pads", 1, 2, 0, 1), INTS("strides", 1, 2)}, .fused = true},
    {"Conv", .inputs = {"1 3 29 31", "20 3 7 7"}, {INTS("pads", 3, 3, 3, 3), INTS("strides", 2, 2)},
     .fused = true},
    {"Conv", .inputs = {"1 32 5 7", "140 32 3 3"}, {INTS("pads", 1, 1, 1, 1)},
     .channels_last = true},
    {"Conv", .inputs = {"2 12 11 14", "15 4 3 2", "15"},
     {INT("group", 3), INTS("dilations", 9, 12), INTS("pads", 9, 12, 9, 3)}, .fused = true},
    {"Conv", .inputs = {"1 8 100", "256 4 2"}, {INT("group", 2), INTS("strides", 5)}},
    {"Conv", .inputs = {"1 4 5 6 13", "9 4 2 3 3"}, {INTS("pads", 4, 0, 1, 1, 1, 9)}},
    {"Conv", .inputs = {"1 0 4 9", "80 0 3 3"}, {INT("group", 4)}, .fused = true},
    {"MaxPool", .inputs = {"2 70 13 15"},
     {INTS("kernel_shape", 3, 3), INTS("strides", 2, 2), INT("ceil_mode", 1)}, .extra_outputs = 1},
    {"AveragePool", .inputs = {"1 70 13 15"},
     {INTS("kernel_shape", 3, 4), INTS("pads", 1, 2, 2, 1), INT("count_include_pad", 1)}},
    {"GlobalAveragePool", .inputs = {"2 70 23 25"}},
    {"GlobalMaxPool", .inputs = {"3 140 7"}},
    {"LRN", .inputs = {"2 21 9 11"}, {INT("size", 4)}},
    {"LayerNormalization", .inputs = {"3 70 77", "77", "77"}, .extra_outputs = 2},
    {"LayerNormalization", .inputs = {"9 5 7 11", "9 1 7 1", "11"}, {INT("axis", 2)}},
    {"RMSNormalization", .inputs = {"40 77", "40 77"}},
    {"InstanceNormalization", .inputs = {"3 7 9 11", "7", "7"}},
    {"BatchNormalization", .inputs = {"2 70 9 11", "70", "70", "70", "70"}, {REAL("epsilon", 2)}},
    {"BatchNormalization", .inputs = {"2 70 9 11", "70", "70", "70", "70"}, {REAL("epsilon", 2)},
     .channels_last = true},
    {NULL, .inputs = {"2 3 101 9", "1 3 9 37", "2 1 37 21", "2 1 101 37"}},
    {NULL, .inputs = {"101 9", "9 37", "37 21", "37"}},
    {"Attention", .inputs = {"2 6 53 9", "2 2 7 9", "2 2 7 5", "53 20", "2 2 13 9", "2 2 13 5"},
     {INT("is_causal", 1), INT("qk_matmul_output_mode", 3)}, .extra_outputs = 3},
    {"Attention", .inputs = {"2 53 36", "2 19 18", "2 19 10"},
     {INT("q_num_heads", 4), INT("kv_num_heads", 2), REAL("softcap", 2)}},
    {"Softmax", .inputs = {"5 70 77"}},
    {"Softmax", .inputs = {"5 70 77"}, {INT("axis", 1)}},
    {"Add", .inputs = {"3 70 9 11", "70 1 1"}, .channels_last = true},
    {"Div", .inputs = {"31 1 150", "9 1"}},
    {"Erf", .inputs = {"31 333"}},
    {"Sigmoid", .inputs = {"2 70 9 11"}, .channels_last = true},
};
/* clang-format on */

/* One example, inferred and arranged, with random inputs. */
typedef struct bench {
    sl_arena arena;
    sl_call call;
    sl_tensor inputs[MOST_INPUTS], outputs[MOST_OUTPUTS];
    float *contents[MOST_INPUTS];
    uint64_t seed;
} bench;

/* Exactly sized, so that the sanitizers see any overrun. */
static void *unwritten(size_t bytes) {
    void *block = NULL;
    assert_int_equal(posix_memalign(&block, SL_CACHE_LINE, sl_size_max(bytes, 1)), 0);
    return memset(block, UNWRITTEN, bytes);
}

static void add_input(bench *b, size_t input, sl_tensor tensor) {
    b->inputs[input] = tensor;
    b->call.inputs[input] = &b->inputs[input];
    b->call.input_count = input + 1;
    assert_ok(SL_NEW(&b->arena, b->contents[input], (size_t)sl_tensor_count(&tensor)));
    for (int64_t i = 0; i < sl_tensor_count(&tensor); i++) {
        b->contents[input][i] = random_float(&b->seed);
    }
}

static sl_tensor tensor_from(const char *text) {
    sl_tensor tensor = {.dtype = SL_FLOAT32};
    for (char *end = NULL; *text; text = end) {
        tensor.dims[tensor.rank++] = strtol(text, &end, 10);
    }
    sl_tensor_set_dense(&tensor);
    return tensor;
}

static void parse(bench *b, const example *e) {
    static const sl_attention_params attention = {.scale = 0.3F, .keys_transposed = true};
    const sl_op *op = e->name ? sl_op_find(NULL, e->name, SL_NEWEST_OPSET) : &sl_op_fused_attention;
    assert_non_null(op);
    void *params = NULL;
    assert_ok(sl_arena_allocate(&b->arena, 1, op->params_size, &params));
    sl_attributes attributes = {.items = e->attributes, .opset = SL_NEWEST_OPSET};
    while (e->attributes[attributes.count].name) {
        attributes.count++;
    }
    assert_ok(op->parse ? op->parse(&attributes, params) : SL_OK);
    assert_ok(sl_attributes_finish(&attributes));
    b->call = (sl_call){.op = op,
                        .opset = SL_NEWEST_OPSET,
                        .params = e->name ? params : &attention,
                        .input_count = MOST_INPUTS,
                        .output_count = 1 + e->extra_outputs};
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
                  (sl_tensor){.dtype = SL_FLOAT32, .rank = 1, .dims = {columns}, .strides = {1}});
    }
    call->fused.residual = next;
    add_input(b, next, *y);
}

static void set_up(bench *b, const example *e) {
    *b = (bench){.arena = {.allocator = sl_system_allocator()}, .seed = 1};
    sl_call *call = &b->call;
    parse(b, e);
    assert_ok(sl_kernels_select(&call->kernels));
    assert_ok(sl_call_allocate(call, &b->arena));
    for (size_t i = 0; e->inputs[i]; i++) {
        add_input(b, i, tensor_from(e->inputs[i]));
    }
    for (size_t i = 0; i < call->output_count; i++) {
        call->outputs[i] = &b->outputs[i];
    }
    assert_ok(sl_call_infer(call));
    if (e->channels_last || sl_call_layout(call, 0) == SL_LAYOUT_CHANNELS_LAST) {
        sl_tensor_set_channels_last(&b->inputs[0]);
    }
    if (call->op->arrange) {
        call->op->arrange(call);
    }
    if (e->fused) {
        fuse(b);
    }
}

/* Packs an input as the planner does. With one batch, only the panels under the region. */
static float *pack(sl_job *job, size_t input, const float *data) {
    const sl_kernels *kernels = job->call->kernels;
    sl_packing packing;
    job->call->op->packing(job->call, input, &packing);
    sl_tensor view = packing.view;
    int last = view.rank - 1;
    int64_t width = kernels->panel_width;
    int64_t depth = sl_tensor_span(&view, packing.batch_rank, last);
    sl_range columns = {0, view.dims[last]};
    if (packing.output_axis >= 0) {
        columns = (sl_range){job->region.start[packing.output_axis],
                             job->region.count[packing.output_axis]};
        assert_int_equal(columns.first % width, 0);
        job->first_panel = columns.first / width;
    }
    int64_t size = sl_panels_size(kernels, depth, columns.count);
    int64_t batches = sl_tensor_span(&view, 0, packing.batch_rank);
    float *panels = unwritten((size_t)(batches * size) * sizeof(float));
    sl_region at = {0};
    at.start[last] = columns.first;
    for (int64_t row = 0; row < batches * depth; row++) {
        const float *from = data + sl_region_offset(&at, &view);
        float *to = panels + row / depth * size + row % depth * width;
        for (int64_t n = 0; n < size / depth; n++) {
            to[n / width * width * depth + n % width] =
                n < columns.count ? from[n * view.strides[last]] : 0;
        }
        sl_next_index(at.start, view.dims, last);
    }
    return panels;
}

/* An input as `run` takes it. If `poisons`, everything outside the footprint is NaN. */
static float *present(const bench *b, sl_job *job, size_t input, bool poisons) {
    const sl_call *call = job->call;
    const sl_tensor *tensor = call->inputs[input];
    sl_region needed = sl_region_whole(tensor);
    if (poisons) {
        call->op->footprint(call, input, &job->region, &needed);
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        assert_in_range(needed.start[axis], 0, tensor->dims[axis]);
        assert_in_range(needed.start[axis] + needed.count[axis], needed.start[axis],
                        tensor->dims[axis]);
    }
    float *data = unwritten(sl_tensor_bytes(tensor));
    sl_copy_region(call->kernels, &needed, tensor, data, tensor, b->contents[input]);
    if (input >= call->op->max_inputs || sl_call_layout(call, input) != SL_LAYOUT_PANELS) {
        return data;
    }
    float *panels = pack(job, input, data);
    free(data);
    return panels;
}

/* If `strict`, inputs are poisoned, and the residual is in the output's own memory. */
static void compute(const bench *b, const sl_work *work, const sl_region *region,
                    void *const *outputs, bool strict) {
    const sl_call *call = &b->call;
    float *owned[MOST_INPUTS] = {0};
    const void *inputs[MOST_INPUTS] = {0};
    sl_job job = {.call = call,
                  .inputs = inputs,
                  .outputs = outputs,
                  .region = *region,
                  .scratch = unwritten(work->scratch_bytes)};
    for (size_t i = 0; i < call->input_count; i++) {
        inputs[i] = owned[i] = call->inputs[i] ? present(b, &job, i, strict) : NULL;
    }
    if (strict && call->fused.residual) {
        sl_copy_region(call->kernels, region, call->outputs[0], outputs[0], call->outputs[0],
                       inputs[call->fused.residual]);
        inputs[call->fused.residual] = outputs[0];
    }
    assert_ok(call->op->run(&job));
    for (size_t i = 0; i < call->input_count; i++) {
        free(owned[i]);
    }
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

static void regions_agree_with_the_whole(void **state) {
    bench b;
    set_up(&b, *state);
    void *expected[MOST_OUTPUTS] = {0};
    compute_all(&b, 1, expected, false);
    const float *y = expected[0];
    for (int64_t i = 0; i < sl_tensor_count(&b.outputs[0]); i++) {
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
        for (int i = 0; i < 10; i++) {
            check_random_region(&b, &work, expected[0]);
        }
    }
    free_outputs(expected);
    sl_arena_clear(&b.arena);
}

static void check_finish(const bench *b, const float *finished, const float *plain) {
    const sl_tensor *y = &b->outputs[0];
    const sl_fused *fused = &b->call.fused;
    for (int64_t i = 0; i < sl_tensor_count(y); i++) { /* columns are innermost in memory */
        float value = plain[i];
        if (fused->bias) {
            value += b->contents[fused->bias][i % b->inputs[fused->bias].dims[0]];
        }
        value = fminf(fmaxf(value + b->contents[fused->residual][i], fused->low), fused->high);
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
            set_up(&benches[i], i == 0 ? e : &unfused);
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
    struct CMUnitTest tests[SL_COUNT_OF(examples) + 1] = {
        [SL_COUNT_OF(examples)] = cmocka_unit_test(a_fused_finish_equals_its_separate_steps)};
    char names[SL_COUNT_OF(examples)][100];
    for (size_t i = 0; i < SL_COUNT_OF(examples); i++) {
        const example *e = &examples[i];
        (void)snprintf(names[i], sizeof names[i], "regions of %s [%s] agree with the whole",
                       e->name ? e->name : "fused attention", e->inputs[0]);
        tests[i] = (struct CMUnitTest){.name = names[i],
                                       .test_func = regions_agree_with_the_whole,
                                       .initial_state = (void *)e};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
