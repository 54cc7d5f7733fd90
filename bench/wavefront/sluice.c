/* A square of empty tasks, each after the one above it and the one to its left, on Sluice.
 * Usage: SIDE THREADS RUNS. Prints the nanoseconds of each run. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <sluice/sluice.h>

/* The first run counts its tasks, to show that none was optimised away. */
static bool counting = true;
static atomic_long counted;

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

static sl_status infer(void *context, const sl_operation *operation, sl_shape *outputs) {
    (void)context, (void)operation;
    outputs[0] = (sl_shape){.dtype = SL_FLOAT32, .rank = 1}; /* no elements */
    return SL_OK;
}

static sl_status task(void *context, const sl_operation *operation, void *const *addresses) {
    (void)context, (void)operation, (void)addresses;
    if (counting) {
        counted++;
    }
    return SL_OK;
}

typedef struct name {
    char text[48];
} name;

static name name_of(long row, long column) {
    name made;
    (void)snprintf(made.text, sizeof made.text, "%ld,%ld", row, column);
    return made;
}

static void add_task(sl_builder *builder, long row, long column) {
    name own = name_of(row, column);
    name above = name_of(row - 1, column);
    name left = name_of(row, column - 1);
    const char *parents[] = {above.text, left.text};
    sl_node_spec node = {.size = sizeof node,
                         .type = "Empty",
                         .domain = "bench",
                         .outputs = (const char *[]){own.text},
                         .output_count = 1,
                         .after = parents + (row == 0),
                         .after_count = (size_t)(row > 0) + (column > 0)};
    check(sl_builder_add_node(builder, &node));
}

static sl_model *build(long side, unsigned threads) {
    sl_runtime *runtime = NULL;
    sl_runtime_options options = {.size = sizeof options, .threads = threads};
    check(sl_runtime_create(&options, &runtime));
    sl_operator empty = {
        .size = sizeof empty, .name = "Empty", .domain = "bench", .infer = infer, .run = task};
    check(sl_runtime_add_operator(runtime, &empty));
    sl_builder *builder = NULL;
    check(sl_builder_create(runtime, &builder));
    for (long i = 0; i < side * side; i++) {
        add_task(builder, i / side, i % side);
    }
    sl_model *model = NULL;
    check(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);
    sl_runtime_release(runtime);
    return model;
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int count, char **arguments) {
    if (count != 4) {
        (void)fprintf(stderr, "usage: %s SIDE THREADS RUNS\n", arguments[0]);
        return 2;
    }
    long side = strtol(arguments[1], NULL, 10);
    sl_model *model = build(side, (unsigned)strtoul(arguments[2], NULL, 10));
    check(sl_model_run(model, NULL, 0, NULL, NULL));
    if (counted != side * side) {
        (void)fprintf(stderr, "%ld of %ld tasks ran\n", (long)counted, side * side);
        return 1;
    }
    counting = false;
    for (long runs = strtol(arguments[3], NULL, 10); runs > 0; runs--) {
        long long start = now();
        check(sl_model_run(model, NULL, 0, NULL, NULL));
        printf("%lld\n", now() - start);
    }
    sl_model_release(model);
    return 0;
}
