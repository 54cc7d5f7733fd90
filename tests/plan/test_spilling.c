/* Runs that have to spill, when the folder, the disk or the file lets them down. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "sluice/sluice.h"
#include "support/check.h"

enum {
    SIDE = 1024,
    LAYERS = 9, /* too many to recompute */
    MOST_DESCRIPTORS = 256
};

/* Less than one matrix. */
#define LIMIT (3 * SL_MIB)

typedef struct fixture {
    char folder[64];
    sl_runtime *runtime;
    sl_model *model;
    sl_value *matrix, *ones;
} fixture;

static void add_node(sl_builder *builder, const char *output, const char *type, const char *a,
                     const char *b) {
    assert_ok(sl_builder_add_node(builder, &(sl_node_spec){.size = sizeof(sl_node_spec),
                                                           .type = type,
                                                           .inputs = (const char *[]){a, b},
                                                           .input_count = b ? 2 : 1,
                                                           .outputs = &output,
                                                           .output_count = 1}));
}

/* The last softmax is read again once all its rows are summed. Each sums to 1, so every element of
 * the result is SIDE + 1. */
static void load(fixture *f) {
    const char *names[LAYERS + 1] = {"x", "a", "b", "c", "d", "e", "f", "g", "h", "shares"};
    sl_builder *builder = NULL;
    assert_ok(sl_builder_create(f->runtime, &builder));
    assert_ok(sl_builder_add_input(builder, "x", SL_FLOAT32, 2, (int64_t[]){SIDE, SIDE}));
    assert_ok(sl_builder_add_input(builder, "ones", SL_FLOAT32, 1, (int64_t[]){SIDE}));
    for (size_t i = 0; i < LAYERS; i++) {
        add_node(builder, names[i + 1], "Softmax", names[i], NULL);
    }
    add_node(builder, "sums", "MatMul", "shares", "ones");
    add_node(builder, "raised", "Add", "shares", "sums");
    add_node(builder, "y", "MatMul", "raised", "ones");
    assert_ok(sl_builder_add_output(builder, "y"));
    assert_ok(sl_builder_load(builder, NULL, &f->model));
    sl_builder_release(builder);
}

static sl_value *make_ones(int rank, size_t count) {
    sl_value *value = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, rank, (int64_t[]){SIDE, SIDE}, &value));
    for (size_t i = 0; i < count; i++) {
        ((float *)sl_value_data(value))[i] = 1;
    }
    return value;
}

static int set_up(void **state) {
    static fixture f;
    f = (fixture){.folder = "/var/tmp/sluice-test-XXXXXX"};
    assert_non_null(mkdtemp(f.folder));
    sl_runtime_options options = {
        .size = sizeof options, .memory = LIMIT, .threads = 1, .spill = f.folder};
    assert_ok(sl_runtime_create(&options, &f.runtime));
    load(&f);
    f.matrix = make_ones(2, (size_t)SIDE * SIDE);
    f.ones = make_ones(1, SIDE);
    *state = &f;
    return 0;
}

/* Fails if anything was left in the folder. */
static int tear_down(void **state) {
    fixture *f = *state;
    sl_value_release(f->matrix);
    sl_value_release(f->ones);
    sl_model_release(f->model);
    sl_runtime_release(f->runtime);
    return rmdir(f->folder);
}

/* Checks the result, if there is one. */
static sl_status run(fixture *f, const sl_observer *observer) {
    sl_input inputs[] = {{"x", f->matrix}, {"ones", f->ones}};
    sl_run_options options = {
        .size = sizeof options, .observers = observer, .observer_count = observer != NULL};
    sl_value *y = NULL;
    sl_status status = sl_model_run(f->model, inputs, SL_COUNT_OF(inputs), &y, &options);
    for (size_t i = 0; !status && i < SIDE; i++) {
        assert_true(((float *)sl_value_data(y))[i] == SIDE + 1);
    }
    sl_value_release(y);
    return status;
}

static void a_full_disk_fails_only_that_run(void **state) {
    fixture *f = *state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){SL_MIB, before.rlim_max}), 0);
    sl_status status = run(f, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_fails(status, SL_CODE_IO, f->folder);
    assert_ok(run(f, NULL));
}

/* The file has no name, so it is found among this process's descriptors. */
static void empty_the_file_before_it_is_read(void *context, const sl_observed *step) {
    const fixture *f = context;
    for (int i = 0; strcmp(step->type, "Read") == 0 && i < MOST_DESCRIPTORS; i++) {
        char link[64];
        char target[128] = "";
        (void)snprintf(link, sizeof link, "/proc/self/fd/%d", i);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, f->folder)) {
            assert_int_equal(ftruncate(i, 0), 0);
        }
    }
}

static void a_failed_read_fails_only_that_run(void **state) {
    fixture *f = *state;
    sl_observer observer = {
        .size = sizeof observer, .context = f, .operator_start = empty_the_file_before_it_is_read};
    assert_fails(run(f, &observer), SL_CODE_IO, f->folder);
    assert_ok(run(f, NULL));
}

static void count_step(void *context, const sl_observed *step) {
    (void)step;
    ++*(size_t *)context;
}

static void with_no_folder_the_refusal_says_so_before_any_work(void **state) {
    fixture *f = *state;
    size_t steps = 0;
    sl_observer observer = {
        .size = sizeof observer, .context = &steps, .operator_start = count_step};
    assert_int_equal(rmdir(f->folder), 0);
    sl_status status = run(f, &observer);
    assert_int_equal(mkdir(f->folder, S_IRWXU), 0);
    assert_fails(status, SL_CODE_BUDGET, "nothing can be spilled");
    assert_int_equal(steps, 0);
    assert_ok(run(f, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_full_disk_fails_only_that_run, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failed_read_fails_only_that_run, set_up, tear_down),
        cmocka_unit_test_setup_teardown(with_no_folder_the_refusal_says_so_before_any_work, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
