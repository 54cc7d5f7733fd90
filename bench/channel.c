/* The cases of bench/channel.py, from C. Usage: CASE COUNT THREADS. Prints the nanoseconds that
 * each of COUNT adds took, on the second of two passes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <sluice/sluice.h>

/* As in bench/channel.py. */
enum {
    TINY = 4,
    LARGE = 1 << 16,
    FIRST_SIDE = 1024,
    MOST_COMMANDS = 1 << 20
};

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static sl_handle put_ones(sl_channel *channel, int64_t rows, int64_t columns) {
    sl_value *value = NULL;
    check(sl_value_create(SL_FLOAT32, 2, (int64_t[]){rows, columns}, &value));
    for (size_t i = 0; i < sl_value_count(value); i++) {
        ((float *)sl_value_data(value))[i] = 1;
    }
    sl_handle tensor = 0;
    check(sl_channel_put(channel, value, NULL, &tensor));
    sl_value_release(value);
    return tensor;
}

/* x = type(x, y), which deletes the old x. With a `y` of 0 there is one input. */
static void step(sl_channel *channel, const char *type, sl_handle *x, sl_handle y) {
    sl_handle inputs[] = {*x, y};
    sl_apply apply = {
        .size = sizeof apply, .type = type, .inputs = inputs, .input_count = 1 + (y != 0)};
    check(sl_channel_apply(channel, &apply, x));
    check(sl_channel_delete(channel, inputs[0]));
}

static void expect(sl_channel *channel, sl_handle x, long expected) {
    sl_value *value = NULL;
    check(sl_channel_get(channel, x, &value));
    if (*(float *)sl_value_data(value) != (float)expected) {
        check(sl_status_create(SL_CODE_STATE, "the sum is wrong"));
    }
    sl_value_release(value);
}

static void add_many(sl_channel *channel, sl_handle *x, sl_handle y, long count) {
    for (long i = 0; i < count; i++) {
        step(channel, "Add", x, y);
    }
}

static double chain(sl_channel *channel, long count) {
    sl_handle x = put_ones(channel, 1, TINY);
    sl_handle y = put_ones(channel, 1, TINY);
    double start = now();
    add_many(channel, &x, y, count);
    check(sl_channel_sync(channel));
    double elapsed = now() - start;
    expect(channel, x, count + 1);
    return elapsed;
}

/* A 1 that the worker takes a while to compute. */
static sl_handle slow_one(sl_channel *channel, long products) {
    sl_handle x = put_ones(channel, FIRST_SIDE, FIRST_SIDE);
    sl_handle ones = put_ones(channel, FIRST_SIDE, FIRST_SIDE);
    for (long i = 0; i < products; i++) {
        step(channel, "MatMul", &x, ones);
        step(channel, "Min", &x, ones);
    }
    step(channel, "ReduceMax", &x, 0);
    check(sl_channel_delete(channel, ones));
    return x;
}

/* The time to issue the adds, and then to run them. The wait in between is left out. */
static double queued(sl_channel *channel, long count) {
    for (long products = 4;; products *= 2) {
        sl_handle x = put_ones(channel, 1, TINY);
        sl_handle gate = slow_one(channel, products);
        double start = now();
        add_many(channel, &x, gate, count);
        double issuing = now() - start;
        sl_tensor_info info = {.size = sizeof info};
        check(sl_channel_describe(channel, gate, &info));
        check(sl_channel_wait(channel, gate, -1));
        start = now();
        check(sl_channel_sync(channel));
        double running = now() - start;
        expect(channel, x, count + 1);
        if (info.residence == SL_RESIDENCE_PENDING) {
            return issuing + running;
        }
    }
}

static double round_trips(sl_channel *channel, long count, int64_t length) {
    sl_handle x = put_ones(channel, 1, length);
    sl_handle y = put_ones(channel, 1, length);
    double start = now();
    for (long i = 0; i < count; i++) {
        step(channel, "Add", &x, y);
        expect(channel, x, i + 2);
    }
    return now() - start;
}

static double measure(sl_channel *channel, const char *name, long count) {
    return strcmp(name, "chain") == 0 ? chain(channel, count)
           : strcmp(name, "queued") == 0
               ? queued(channel, count)
               : round_trips(channel, count, strcmp(name, "tiny") == 0 ? TINY : LARGE);
}

int main(int count, char **arguments) {
    if (count != 4) {
        (void)fprintf(stderr, "usage: %s chain|queued|tiny|large COUNT THREADS\n", arguments[0]);
        return 2;
    }
    long adds = strtol(arguments[2], NULL, 10);
    sl_runtime *runtime = NULL;
    sl_runtime_options runtime_options = {.size = sizeof runtime_options,
                                          .threads = (unsigned)strtoul(arguments[3], NULL, 10)};
    check(sl_runtime_create(&runtime_options, &runtime));
    sl_channel *channel = NULL;
    sl_channel_options options = {.size = sizeof options,
                                  .max_commands =
                                      strcmp(arguments[1], "queued") == 0 ? MOST_COMMANDS : 0};
    check(sl_channel_create(runtime, &options, &channel));
    (void)measure(channel, arguments[1], adds);
    printf("%.1f\n", measure(channel, arguments[1], adds) / (double)adds);
    sl_channel_release(channel);
    sl_runtime_release(runtime);
    return 0;
}
