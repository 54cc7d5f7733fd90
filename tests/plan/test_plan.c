/* What the planner makes of graphs: their steps, their memory, and the order of their chains. */
#include <stdio.h>
#include <string.h>

#include "ops/call.h"
#include "ops/product/pack.h"
#include "plan/plan.h"
#include "support/check.h"
#include "support/sketch.h"

enum {
    MOST_SYMBOLS = 2048,
    MOST_STEPS = 512,
    MOST_TOUCHES = 8 * MOST_STEPS,
    TEXT_BYTES = 16384
};

typedef struct fixture {
    sl_heap heap;
    sl_graph *graph;
    sl_weights weights;
    sl_plan *plan;
} fixture;

#define SHAPE(...)                                                                       \
    (sl_tensor) {                                                                        \
        .dtype = SL_FLOAT32, .rank = (int)SL_COUNT_OF(((int[]){__VA_ARGS__})), .dims = { \
            __VA_ARGS__                                                                  \
        }                                                                                \
    }

/* Plans a graph of one segment. Every input has the same shape. */
static const sl_plan *plan_under(fixture *f, const char *text, sl_tensor shape,
                                 sl_plan_terms terms) {
    sl_heap_init(&f->heap, SIZE_MAX);
    f->graph = sketch(text);
    assert_ok(sketch_compile(f->graph));
    assert_true(f->graph->symbols.count <= MOST_SYMBOLS);
    assert_ok(sl_weights_init(&f->weights, &f->heap, f->graph));
    sl_planner planner = {
        .graph = f->graph, .weights = &f->weights, .allocator = &f->heap.lasting, .threads = 2};
    assert_ok(sl_kernels_select(&planner.kernels));
    sl_live input = {.tensor = shape};
    sl_tensor_set_dense(&input.tensor);
    sl_live *live[MOST_SYMBOLS] = {0};
    for (size_t i = 0; i < f->graph->inputs.count; i++) {
        live[f->graph->inputs.items[i]] = &input;
    }
    assert_ok(sl_plan_create(&planner, terms, 0, live, &f->plan));
    assert_true(f->plan->is_last);
    return f->plan;
}

static const sl_plan *plan_for(fixture *f, const char *text, sl_tensor shape, bool compact) {
    return plan_under(f, text, shape, (sl_plan_terms){.compact = compact, .target = SIZE_MAX});
}

static void finish(fixture *f) {
    sl_plan_release(f->plan);
    sl_weights_destroy(&f->weights);
    sl_graph_destroy(f->graph);
    sl_heap_trim(&f->heap);
    assert_int_equal(sl_ledger_balance(&f->heap.ledger).used, 0);
}

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...) {
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(text + used, TEXT_BYTES - used, format, arguments);
    va_end(arguments);
    assert_true(used + (size_t)added < TEXT_BYTES);
}

/* Steps are named by operator. Suffixes say what was fused: +b a bias, +r a residual, +c a clamp,
 * and a number the length of an epilogue. */
static void assert_steps(const char *text, sl_tensor shape, const char *expected) {
    fixture f;
    const sl_plan *plan = plan_for(&f, text, shape, false);
    char found[TEXT_BYTES] = "";
    for (size_t i = 0; i < plan->step_count; i++) {
        const sl_compute *compute = plan->steps[i].compute;
        const sl_fused *fused = &compute->call.fused;
        append(found, "%s%s%s%s%s", i ? " " : "", compute->call.op->name, fused->bias ? "+b" : "",
               fused->residual ? "+r" : "", fused->clamps ? "+c" : "");
        if (compute->epilogue) {
            append(found, "+%zu", compute->epilogue->length);
        }
    }
    finish(&f);
    assert_string_equal(found, expected);
}

static void a_transformer_block_is_nine_steps(void **state) {
    (void)state;
    assert_steps(
        "input x; output y; ints heads 1 16 4 32; ints flat 1 16 128; small b 0.5 128;"
        "small wide 0.5 512; small mask 0.5 1 1 1 16; weight wq 128 128; weight wk 128 128;"
        "weight wv 128 128; weight wo 128 128; weight up 128 512; weight down 512 128;"
        "q0 MatMul x wq; q1 Add b q0; q2 Reshape q1 heads; q Transpose q2 perm=0,2,1,3;"
        "k0 MatMul x wk; k1 Add b k0; k2 Reshape k1 heads; k Transpose k2 perm=0,2,3,1;"
        "v0 MatMul x wv; v1 Add b v0; v2 Reshape v1 heads; v Transpose v2 perm=0,2,1,3;"
        "s0 MatMul q k; s1 Div s0 5.65; s2 Add s1 mask; p Softmax s2; c0 MatMul p v;"
        "c1 Transpose c0 perm=0,2,1,3; c Reshape c1 flat;"
        "o0 MatMul c wo; o1 Add b o0; o2 Add o1 x; n LayerNormalization o2 b b;"
        "u0 MatMul n up; u1 Add wide u0; opset 20; u Gelu u1;"
        "d0 MatMul u down; d1 Add b d0; d2 Add d1 n; y LayerNormalization d2 b b",
        SHAPE(1, 16, 128),
        "MatMul+b MatMul+b MatMul+b Attention MatMul+b+r LayerNormalization MatMul+b+1 MatMul+b+r "
        "LayerNormalization");
}

static void attention_is_found_in_each_form(void **state) {
    (void)state;
    const char *forms[] = {
        "s MatMul q k; p Softmax s",
        "s0 MatMul q k; s Mul 0.25 s0; p Softmax s",
        "s0 MatMul q k; s1 Div s0 4; s Add m s1; p Softmax s",
        "q1 Mul q 0.5; k1 Mul k 0.5; s0 MatMul q1 k1; s Add s0 m; p Softmax s",
        "s0 MatMul q k; s Add s0 m; p0 Softmax s; bad IsNaN p0; p Where bad 0 p0",
        "opset 11; s MatMul q k; p Softmax s axis=2",
    };
    for (size_t i = 0; i < SL_COUNT_OF(forms); i++) {
        char text[TEXT_BYTES] = "input q; input k; input v; input m; output y;";
        append(text, "%s; y MatMul p v", forms[i]);
        assert_steps(text, SHAPE(2, 8, 8), "Attention");
    }
}

static void what_is_nearly_attention_keeps_its_steps(void **state) {
    (void)state;
    const char *forms[][2] = {
        {"s MatMul q k; p Softmax s axis=1", "Pack MatMul Softmax Pack MatMul"},
        {"s MatMul q k; p Softmax s; output p", "Pack MatMul Softmax Pack MatMul"},
        {"s0 MatMul q k; s Mul s0 m; p Softmax s", "Pack MatMul+1 Softmax Pack MatMul"},
        {"s0 MatMul q k; s Mul s0 1e9; p Softmax s", "Pack MatMul+1 Softmax Pack MatMul"},
    };
    for (size_t i = 0; i < SL_COUNT_OF(forms); i++) {
        char text[TEXT_BYTES] = "input q; input k; input v; input m; output y;";
        append(text, "%s; y MatMul p v", forms[i][0]);
        assert_steps(text, SHAPE(2, 8, 8), forms[i][1]);
    }
}

static void group_normalization_is_found_between_reshapes(void **state) {
    (void)state;
    const char *forms[][2] = {
        {"ints mid 0 4 -1; ints back 2 8 6 6", "Copy MaxPool GroupNormalization Copy"},
        {"ints mid 0 4 -1; ints back 2 8 4 9", "Copy MaxPool Copy InstanceNormalization"},
        {"ints mid 4 4 -1; ints back 2 8 6 6", "Copy MaxPool Copy InstanceNormalization"},
    };
    for (size_t i = 0; i < SL_COUNT_OF(forms); i++) {
        char text[TEXT_BYTES] = "input x; output y; small c 2 4; p MaxPool x kernel_shape=1,1;";
        append(text, "%s; g Reshape p mid; n InstanceNormalization g c c; y Reshape n back",
               forms[i][0]);
        assert_steps(text, SHAPE(2, 8, 6, 6), forms[i][1]);
    }
}

static void a_kernel_takes_bias_residual_and_clamp_only_in_that_order(void **state) {
    (void)state;
    const char *forms[][2] = {
        {"a Add m b; c Add x a; y Relu c", "MatMul+b+r+c"}, {"a Add m x; y Add a b", "MatMul+r+1"},
        {"a Relu m; c Add a b; y Add c x", "MatMul+c+2"},   {"a Sigmoid m; y Mul m a", "MatMul+2"},
        {"y Relu m; output m", "MatMul Elementwise"},
    };
    for (size_t i = 0; i < SL_COUNT_OF(forms); i++) {
        char text[TEXT_BYTES] = "input x; output y; weight w 128 128; small b 1 128; m MatMul x w;";
        append(text, "%s", forms[i][0]);
        assert_steps(text, SHAPE(4, 128), forms[i][1]);
    }
}

static void views_make_no_step(void **state) {
    (void)state;
    assert_steps("input x; output y; ints shape 2 3 8; ints from 1; ints to 3; ints wide 5 1 1 1;"
                 "a Reshape x shape; b Transpose a perm=2,0,1; c Slice b from to; d Expand c wide;"
                 "s Shape d; e Reshape d s; y Softmax e",
                 SHAPE(6, 8), "Softmax");
}

static void a_long_chain_reuses_two_activations(void **state) {
    (void)state;
    char text[TEXT_BYTES] = "input v0; output v40; weight w 128 128;";
    for (int i = 0; i < 40; i++) {
        append(text, "v%d %s v%d %s;", i + 1, i % 2 ? "Softmax" : "MatMul", i, i % 2 ? "" : "w");
    }
    fixture f;
    const sl_plan *plan = plan_for(&f, text, SHAPE(256, 128), false);
    assert_int_equal(plan->step_count, 40);
    assert_int_equal(plan->chain_count, 1);
    assert_int_equal(plan->arena_bytes[0], sizeof(float) * 2 * 256 * 128);
    finish(&f);
}

/* `before[a][b]` if step a always ends before step b starts. */
typedef struct order {
    bool before[MOST_STEPS][MOST_STEPS];
} order;

static void follow(order *known, size_t earlier, size_t later) {
    for (size_t i = 0; i < MOST_STEPS; i++) {
        known->before[i][later] |= i == earlier || known->before[i][earlier];
    }
}

static const order *order_of(const sl_plan *plan) {
    static order known;
    memset(&known, 0, sizeof known);
    assert_true(plan->step_count <= MOST_STEPS);
    for (const sl_chain *chain = plan->chains; chain < plan->chains + plan->chain_count; chain++) {
        for (size_t i = 0; i < chain->parent_count; i++) {
            const sl_chain *parent = &plan->chains[chain->parents[i]];
            assert_true(parent < chain);
            follow(&known, parent->first_step + parent->step_count - 1, chain->first_step);
        }
        for (size_t i = 1; i < chain->step_count; i++) {
            follow(&known, chain->first_step + i - 1, chain->first_step + i);
        }
    }
    return &known;
}

static void the_branches_of_an_inception_module_do_not_wait_for_each_other(void **state) {
    (void)state;
    char text[TEXT_BYTES] = "input x; output m3; weight in 128 128 1 1; weight one 32 128 1 1;"
                            "weight three 32 32 3 3; m0 Conv x in;";
    for (int i = 0; i < 3; i++) {
        append(text, "a%d Conv m%d one; b%d Conv m%d one; B%d Conv b%d three pads=1,1,1,1;", i, i,
               i, i, i, i);
        append(text, "c%d Conv m%d one; C%d Conv c%d three pads=1,1,1,1;", i, i, i, i);
        append(text, "d%d MaxPool m%d kernel_shape=3,3 pads=1,1,1,1; D%d Conv d%d one;", i, i, i,
               i);
        append(text, "m%d Concat a%d B%d C%d D%d axis=1;", i + 1, i, i, i, i);
    }
    fixture f;
    const sl_plan *plan = plan_for(&f, text, SHAPE(1, 128, 28, 28), false);
    const order *known = order_of(plan);
    size_t pairs = 0;
    for (size_t i = 0; i < plan->step_count; i++) {
        for (size_t k = 0; k < plan->step_count; k++) {
            const char *a = plan->steps[i].node->name;
            const char *b = plan->steps[k].node->name;
            if (a[0] != 'm' && b[0] != 'm' && a[1] == b[1] && (a[0] | ' ') != (b[0] | ' ')) {
                assert_false(known->before[i][k]);
                pairs++;
            }
        }
    }
    assert_int_equal(pairs, 3 * 36);
    assert_true(plan->arena_bytes[0] <= sizeof(float) * 4 * 128 * 28 * 28); /* one module's */
    finish(&f);
}

/* The bytes of the arena from an operand's lowest element to its highest. */
typedef struct touch {
    size_t step;
    intptr_t start, end;
    bool writes;
} touch;

static sl_tensor operand_tensor(const sl_compute *compute, size_t operand) {
    const sl_call *call = &compute->call;
    if (operand >= call->input_count + call->output_count) {
        return *compute->epilogue_inputs[operand - call->input_count - call->output_count + 1];
    }
    if (operand >= call->input_count) {
        return *call->outputs[operand - call->input_count];
    }
    if (operand < call->op->max_inputs && sl_call_layout(call, operand) == SL_LAYOUT_PANELS) {
        sl_packing packing;
        call->op->packing(call, operand, &packing);
        return sl_packed_tensor(&packing, call->kernels);
    }
    return *call->inputs[operand];
}

static size_t list_touches(const sl_plan *plan, touch *touches) {
    size_t count = 0;
    for (size_t step = 0; step < plan->step_count; step++) {
        const sl_compute *compute = plan->steps[step].compute;
        const sl_operand *operands = plan->operands + plan->steps[step].first_operand;
        size_t inputs = compute->call.input_count;
        size_t total = inputs + (compute->epilogue ? compute->epilogue->input_count : 1);
        for (size_t i = 0; i < total; i++) {
            if (operands[i].base != SL_BASE_ARENAS) {
                continue;
            }
            sl_tensor tensor = operand_tensor(compute, i);
            touch made = {step, operands[i].offset, operands[i].offset + 4, i == inputs};
            for (int axis = 0; axis < tensor.rank; axis++) {
                made.end += 4 * (tensor.dims[axis] - 1) * tensor.strides[axis];
            }
            assert_true(made.start >= 0 && (size_t)made.end <= plan->arena_bytes[0]);
            assert_true(count < MOST_TOUCHES);
            touches[count++] = made;
        }
    }
    return count;
}

/* Returns how many pairs of steps write the same bytes. */
static size_t assert_free_of_races(const sl_plan *plan) {
    static touch touches[MOST_TOUCHES];
    const touch *end = touches + list_touches(plan, touches);
    const order *known = order_of(plan);
    size_t reuses = 0;
    for (const touch *a = touches; a < end; a++) {
        for (const touch *b = a + 1; b < end; b++) {
            if (!(a->writes || b->writes) || a->end <= b->start || b->end <= a->start) {
                continue;
            }
            bool in_place = a->step == b->step && a->start == b->start && a->end == b->end;
            assert_true(in_place || known->before[a->step][b->step] ||
                        known->before[b->step][a->step]);
            reuses += a->writes && b->writes;
        }
    }
    return reuses;
}

/* Every value v is 64 x 64. Values t, of other sizes, make blocks overlap in part. */
static void write_random_graph(uint64_t *seed, char *text) {
    enum {
        MOST_VALUES = 60
    };
    unsigned count = 2 + (unsigned)(random_next(seed) % (MOST_VALUES - 2));
    unsigned reach = 1 + (unsigned)(random_next(seed) % 12);
    bool read[MOST_VALUES] = {false};
    append(text, "input v0; weight w 64 64; weight up 64 200; weight down 200 64; "
                 "ints from 32; ints to 96;");
    for (unsigned i = 1; i < count; i++) {
        unsigned a = i - 1 - (unsigned)(random_next(seed) % (i < reach ? i : reach));
        unsigned b = (unsigned)(random_next(seed) % i);
        unsigned kind = (unsigned)(random_next(seed) % 9);
        read[a] = true;
        read[b] |= kind >= 4;
        switch (kind) {
        case 0: append(text, "v%u Softmax v%u;", i, a); break;
        case 1: append(text, "v%u Transpose v%u;", i, a); break;
        case 2: append(text, "v%u MatMul v%u w;", i, a); break;
        case 3: append(text, "t%u MatMul v%u up; v%u MatMul t%u down;", i, a, i, i); break;
        case 4: append(text, "v%u MatMul v%u v%u;", i, a, b); break;
        case 5: append(text, "t%u ReduceMax v%u axes=1,; v%u Sub v%u t%u;", i, b, i, a, i); break;
        case 6:
            append(text, "t%u Concat v%u v%u axis=0; v%u Slice t%u from to;", i, a, b, i, i);
            break;
        default: append(text, "v%u Add v%u v%u;", i, a, b); break;
        }
    }
    for (unsigned i = 1; i < count; i++) {
        if (!read[i]) {
            append(text, "output v%u;", i);
        }
    }
}

static void steps_that_share_bytes_are_ordered_by_the_chains(void **state) {
    (void)state;
    uint64_t seed = 1;
    size_t reuses = 0;
    size_t branching = 0;
    for (int round = 0; round < 600; round++) {
        char text[TEXT_BYTES] = "";
        write_random_graph(&seed, text);
        fixture f;
        const sl_plan *plan = plan_for(&f, text, SHAPE(64, 64), round % 2);
        reuses += assert_free_of_races(plan);
        branching += plan->chain_count > 2;
        finish(&f);
    }
    assert_true(reuses > 3000 && branching > 300); /* or there was little to check */
}

static void more_live_values_than_are_tracked_still_get_their_own_bytes(void **state) {
    (void)state;
    char text[TEXT_BYTES] = "input x; output s0; weight w 64 64; a0 MatMul x w;";
    for (int i = 0; i < 270; i++) {
        append(text, "a%d MatMul a%d w;", i + 1, i);
    }
    append(text, "s270 Neg a270;");
    for (int i = 270; i > 0; i--) {
        append(text, "s%d Add s%d a%d;", i - 1, i, i - 1);
    }
    fixture f;
    const sl_plan *plan = plan_for(&f, text, SHAPE(64, 64), true);
    assert_true(plan->arena_bytes[0] >= sizeof(float) * 260 * 64 * 64);
    assert_free_of_races(plan);
    finish(&f);
}

static void branches_are_finished_one_at_a_time(void **state) {
    (void)state;
    char text[TEXT_BYTES] = "input x; output y; small v 0.5 256;";
    for (int i = 0; i < 6; i++) {
        append(text, "a%d Softmax x axis=%d;", i, i % 2);
    }
    for (int i = 0; i < 6; i++) {
        append(text, "b%d MatMul a%d v;", i, i);
    }
    append(text, "y Concat b0 b1 b2 b3 b4 b5 axis=0");
    const size_t matrix = sizeof(float) * 256 * 256;
    fixture f;
    assert_true(plan_for(&f, text, SHAPE(256, 256), false)->arena_bytes[0] >= 6 * matrix);
    finish(&f);
    assert_true(plan_for(&f, text, SHAPE(256, 256), true)->arena_bytes[0] < 2 * matrix);
    assert_free_of_races(f.plan);
    finish(&f);
}

static size_t count_calls(const sl_plan *plan, const char *name) {
    size_t count = 0;
    for (const sl_step *step = plan->steps;
         step < plan->steps + plan->step_count + plan->member_count; step++) {
        count += step->kind == SL_STEP_COMPUTE && strcmp(step->compute->call.op->name, name) == 0;
    }
    return count;
}

/* `a` is four times the target, and is read once more after all of it has been seen. */
static void assert_way_back(const char *maker, const char *inputs, bool may_spill, bool spills) {
    char text[TEXT_BYTES] = "input x; output y; small v 0.5 1024; weight w 1024 1024;";
    append(text, "a %s %s; m MatMul a v; s Add a m; y MatMul s v", maker, inputs);
    sl_plan_terms terms = {.compact = true, .target = SL_MIB, .may_spill = may_spill};
    fixture f;
    const sl_plan *plan = plan_under(&f, text, SHAPE(1024, 1024), terms);
    assert_true(plan->arena_bytes[0] <= SL_MIB);
    assert_int_equal(plan->arena_bytes[SL_SPILL_FILE], spills ? 4 * SL_MIB : 0);
    assert_int_equal(count_calls(plan, maker), spills ? 1 : 2);
    finish(&f);
}

static void a_tensor_comes_back_the_cheaper_way(void **state) {
    (void)state;
    assert_way_back("Softmax", "x", true, false);
    assert_way_back("Gemm", "x w", true, true);
}

static void with_nowhere_to_spill_a_dear_tensor_is_recomputed_too(void **state) {
    (void)state;
    assert_way_back("Gemm", "x w", false, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transformer_block_is_nine_steps),
        cmocka_unit_test(attention_is_found_in_each_form),
        cmocka_unit_test(what_is_nearly_attention_keeps_its_steps),
        cmocka_unit_test(group_normalization_is_found_between_reshapes),
        cmocka_unit_test(a_kernel_takes_bias_residual_and_clamp_only_in_that_order),
        cmocka_unit_test(views_make_no_step),
        cmocka_unit_test(a_long_chain_reuses_two_activations),
        cmocka_unit_test(the_branches_of_an_inception_module_do_not_wait_for_each_other),
        cmocka_unit_test(steps_that_share_bytes_are_ordered_by_the_chains),
        cmocka_unit_test(more_live_values_than_are_tracked_still_get_their_own_bytes),
        cmocka_unit_test(branches_are_finished_one_at_a_time),
        cmocka_unit_test(a_tensor_comes_back_the_cheaper_way),
        cmocka_unit_test(with_nowhere_to_spill_a_dear_tensor_is_recomputed_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
