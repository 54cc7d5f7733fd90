/* Wraps the channel's calls for tests. */
#include "support/eager.h"

#include <string.h>

#include "support/check.h"

void must(sl_status status, const char *file, int line) {
    if (status) {
        fail_process(sl_status_message(status), file, line);
    }
}

sl_channel *open_channel(sl_runtime *runtime, sl_channel_options options) {
    options.size = sizeof options;
    sl_channel *channel = NULL;
    MUST(sl_channel_create(runtime, &options, &channel));
    return channel;
}

/* Values repeat, with prime periods, since whole blocks are far quicker under a sanitizer. */
enum {
    RAMP_PERIOD = 251,
    NOISE_PERIOD = 4099
};

static void repeat(float *elements, size_t period, size_t count) {
    for (size_t done = period; done < count; done *= 2) {
        memcpy(elements + done, elements, sl_size_min(done, count - done) * sizeof *elements);
    }
}

static size_t first_period(ramp line) {
    return sl_size_min((size_t)line.length, RAMP_PERIOD);
}

sl_value *ramp_value(ramp line) {
    sl_value *value = NULL;
    MUST(sl_value_create(SL_FLOAT32, 1, &line.length, &value));
    float *elements = sl_value_data(value);
    for (size_t i = 0; i < first_period(line); i++) {
        elements[i] = line.slope * (float)i + line.start;
    }
    repeat(elements, RAMP_PERIOD, (size_t)line.length);
    return value;
}

bool ramp_matches(ramp line, const float *elements) {
    size_t period = first_period(line);
    for (size_t i = 0; i < period; i++) {
        if (elements[i] != line.slope * (float)i + line.start) {
            return false;
        }
    }
    size_t rest = ((size_t)line.length - period) * sizeof *elements;
    return rest == 0 ||
           memcmp((const void *)elements, (const void *)(elements + period), rest) == 0;
}

bool holds_ramp(sl_channel *channel, sl_handle tensor, ramp line) {
    sl_value *value = value_of(channel, tensor);
    bool holds = sl_value_dtype(value) == SL_FLOAT32 &&
                 sl_value_count(value) == (size_t)line.length &&
                 ramp_matches(line, sl_value_data(value));
    sl_value_release(value);
    return holds;
}

sl_handle put_value(sl_channel *channel, sl_value *value) {
    sl_handle tensor = 0;
    MUST(sl_channel_put(channel, value, NULL, &tensor));
    sl_value_release(value);
    return tensor;
}

sl_handle put_ramp(sl_channel *channel, ramp line) {
    return put_value(channel, ramp_value(line));
}

sl_handle put_number(sl_channel *channel, float number) {
    return put_ramp(channel, RAMP(1, 0, number));
}

sl_handle put_integers(sl_channel *channel, const int64_t *integers, size_t count) {
    sl_value *value = NULL;
    MUST(sl_value_create(SL_INT64, 1, &(int64_t){(int64_t)count}, &value));
    memcpy(sl_value_data(value), integers, count * sizeof *integers);
    return put_value(channel, value);
}

sl_handle put_noise(sl_channel *channel, const int64_t *dims, size_t rank, uint64_t seed) {
    sl_value *value = NULL;
    MUST(sl_value_create(SL_FLOAT32, (int)rank, dims, &value));
    float *elements = sl_value_data(value);
    size_t count = sl_value_count(value);
    for (size_t i = 0; i < sl_size_min(count, NOISE_PERIOD); i++) {
        elements[i] = random_float(&seed);
    }
    repeat(elements, NOISE_PERIOD, count);
    return put_value(channel, value);
}

sl_status try_apply(sl_channel *channel, sl_apply apply, sl_handle *outputs) {
    apply.size = sizeof apply;
    return sl_channel_apply(channel, &apply, outputs);
}

sl_handle apply_one(sl_channel *channel, sl_apply apply) {
    sl_handle output = 0;
    MUST(try_apply(channel, apply, &output));
    return output;
}

sl_handle advance(sl_channel *channel, const char *type, sl_handle tensor, sl_handle other) {
    sl_handle next = other ? APPLY(channel, type, tensor, other) : APPLY(channel, type, tensor);
    MUST(sl_channel_delete(channel, tensor));
    return next;
}

sl_value *value_of(sl_channel *channel, sl_handle tensor) {
    sl_value *value = NULL;
    MUST(sl_channel_get(channel, tensor, &value));
    return value;
}

sl_status try_get(sl_channel *channel, sl_handle tensor) {
    sl_value *value = NULL;
    sl_status status = sl_channel_get(channel, tensor, &value);
    sl_value_release(value);
    return status;
}

sl_tensor_info info_of(sl_channel *channel, sl_handle tensor) {
    sl_tensor_info info = {.size = sizeof info};
    MUST(sl_channel_describe(channel, tensor, &info));
    return info;
}

bool are_same_bits(sl_value *first, sl_value *second) {
    size_t bytes = sl_value_count(first) * sl_dtype_bytes(sl_value_dtype(first));
    bool same = sl_value_dtype(first) == sl_value_dtype(second) &&
                sl_value_count(first) == sl_value_count(second) &&
                (bytes == 0 || memcmp(sl_value_data(first), sl_value_data(second), bytes) == 0);
    sl_value_release(first);
    sl_value_release(second);
    return same;
}

sl_residence settled_residence(sl_channel *channel, sl_handle tensor) {
    MUST(sl_channel_wait(channel, 0, -1));
    return info_of(channel, tensor).residence;
}

bool drop_now(sl_channel *channel, sl_handle tensor) {
    bool dropped = false;
    MUST(sl_channel_wait(channel, 0, -1));
    MUST(sl_channel_drop(channel, tensor, &dropped));
    return dropped;
}

void desk_open(desk *self, sl_runtime_options runtime, sl_channel_options channel) {
    stage_open(&self->stage, runtime);
    self->channel = open_channel(self->stage.runtime, channel);
    self->holds = 0;
}

void desk_close(desk *self) {
    sl_stats stats = stage_stats(&self->stage);
    REQUIRE(stats.memory_limit == 0 || stats.memory_peak <= stats.memory_limit);
    sl_channel_release(self->channel);
    stage_close(&self->stage);
}

void desk_hold(desk *self) {
    sl_handle input = 0;
    sl_put_options on_cpu = {.size = sizeof on_cpu, .device = "cpu"};
    MUST(sl_channel_put(self->channel, self->stage.x, &on_cpu, &input));
    sl_handle output =
        apply_one(self->channel, (sl_apply){CALL("Pending", input), .domain = "stage"});
    MUST(sl_channel_delete(self->channel, input));
    MUST(sl_channel_delete(self->channel, output));
    latch_await(&self->stage.entered, ++self->holds);
}
