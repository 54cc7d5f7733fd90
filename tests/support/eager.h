/* Short ways to use a channel. Any thread; what is not expected to fail ends the process. */
#ifndef SL_TESTS_EAGER_H
#define SL_TESTS_EAGER_H

#include "base/numbers.h"
#include "support/process.h"
#include "support/stage.h"

#define MUST(status) must(status, __FILE__, __LINE__)
void must(sl_status status, const char *file, int line);

/* Structs that are passed by value need not have their sizes set. */
sl_channel *open_channel(sl_runtime *runtime, sl_channel_options options);

#define CHANGE_SETTING(channel, field, value)                     \
    do {                                                          \
        sl_channel_settings settings = {.size = sizeof settings}; \
        MUST(sl_channel_get_settings(channel, &settings));        \
        settings.field = (value);                                 \
        MUST(sl_channel_set_settings(channel, &settings));        \
    } while (0)

/* A float32 vector whose element i is `slope * (i % 251) + start`. Sums of small ramps are exact.
 */
typedef struct ramp {
    int64_t length;
    float slope, start;
} ramp;

#define RAMP(...) ((ramp){.length = __VA_ARGS__})

sl_value *ramp_value(ramp line);
bool ramp_matches(ramp line, const float *elements);
bool holds_ramp(sl_channel *channel, sl_handle tensor, ramp line);

/* Takes over the value. */
sl_handle put_value(sl_channel *channel, sl_value *value);
sl_handle put_ramp(sl_channel *channel, ramp line);
sl_handle put_number(sl_channel *channel, float number);
sl_handle put_integers(sl_channel *channel, const int64_t *integers, size_t count);
sl_handle put_noise(sl_channel *channel, const int64_t *dims, size_t rank, uint64_t seed);

/* An array and its length. */
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define INTEGERS(...) LIST(int64_t, __VA_ARGS__)

/* These two go inside an sl_apply. */
#define CALL(name, ...) .type = (name), .inputs = LIST(sl_handle, __VA_ARGS__)
#define WITH(...) .attributes = LIST(sl_attribute_spec, __VA_ARGS__)

sl_status try_apply(sl_channel *channel, sl_apply apply, sl_handle *outputs);
sl_handle apply_one(sl_channel *channel, sl_apply apply);
#define APPLY(channel, ...) apply_one(channel, (sl_apply){CALL(__VA_ARGS__)})

/* Applies an operator to a tensor and another, or 0, and deletes the first. */
sl_handle advance(sl_channel *channel, const char *type, sl_handle tensor, sl_handle other);

sl_value *value_of(sl_channel *channel, sl_handle tensor);
sl_status try_get(sl_channel *channel, sl_handle tensor); /* and discards the value */
sl_tensor_info info_of(sl_channel *channel, sl_handle tensor);

/* Takes over both. */
bool are_same_bits(sl_value *first, sl_value *second);

/* Both first wait for every command so far. */
sl_residence settled_residence(sl_channel *channel, sl_handle tensor);
bool drop_now(sl_channel *channel, sl_handle tensor);

/* A stage with one channel. */
typedef struct desk {
    stage stage;
    sl_channel *channel;
    size_t holds;
} desk;

void desk_open(desk *self, sl_runtime_options runtime, sl_channel_options channel);

/* The ledger must have stayed within its limit. */
void desk_close(desk *self);

/* Returns once the worker is inside an operator that lasts until stage_finish. */
void desk_hold(desk *self);

#endif
