/* Tensor code one operation at a time: 256 MiB of live tensors in a limit of 32 MiB. */
#include <stdio.h>
#include <stdlib.h>

#include <sluice/sluice.h>

enum {
    STEPS = 64,
    LENGTH = 1 << 20
};

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

static sl_handle put_filled(sl_channel *channel, int64_t length, float number) {
    sl_value *value = NULL;
    sl_handle tensor = 0;
    check(sl_value_create(SL_FLOAT32, 1, &length, &value));
    for (int64_t i = 0; i < length; i++) {
        ((float *)sl_value_data(value))[i] = number;
    }
    check(sl_channel_put(channel, value, NULL, &tensor));
    sl_value_release(value);
    return tensor;
}

static sl_handle add(sl_channel *channel, sl_handle a, sl_handle b) {
    sl_apply apply = {.size = sizeof apply,
                      .type = "Add",
                      .inputs = (sl_handle[]){a, b},
                      .input_count = 2,
                      .file = __FILE__,
                      .line = __LINE__};
    sl_handle sum = 0;
    check(sl_channel_apply(channel, &apply, &sum));
    return sum;
}

static float last_element(sl_channel *channel, sl_handle tensor) {
    sl_value *value = NULL;
    check(sl_channel_get(channel, tensor, &value));
    float last = ((const float *)sl_value_data(value))[sl_value_count(value) - 1];
    sl_value_release(value);
    return last;
}

int main(void) {
    sl_runtime *runtime = NULL;
    sl_channel *channel = NULL;
    check(sl_runtime_create(&(sl_runtime_options){sizeof(sl_runtime_options), .memory = 32 << 20},
                            &runtime));
    check(sl_channel_create(runtime, NULL, &channel));

    sl_handle one = put_filled(channel, 1, 1);
    sl_handle steps[STEPS] = {put_filled(channel, LENGTH, 0)};
    for (int i = 1; i < STEPS; i++) {
        steps[i] = add(channel, steps[i - 1], one); /* returns at once */
    }
    int wrong = 0;
    for (int i = STEPS - 1; i >= 0; i--) { /* swapped in, or recomputed */
        wrong += last_element(channel, steps[i]) != (float)i;
    }

    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(runtime, &stats);
    printf("%d wrong; peak %zu MiB; %llu swapped out, %llu dropped, %llu recomputed\n", wrong,
           stats.memory_peak >> 20, (unsigned long long)stats.swapped_out,
           (unsigned long long)stats.dropped, (unsigned long long)stats.recomputed);
    check(sl_channel_close(channel));
    sl_channel_release(channel);
    sl_runtime_release(runtime);
    return wrong != 0;
}
