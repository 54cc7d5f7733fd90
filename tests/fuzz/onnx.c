/* Loads a model, plans it, and runs it on made-up inputs under a memory limit and a timeout. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/numbers.h"
#include "common/numbers.h"
#include "fuzz/target.h"
#include "sluice/inquiry.h"

#define MEMORY (24 * SL_MIB)
#define DISK (64 * SL_MIB) /* for one spill file */
#define TIMEOUT 0.05       /* seconds */

enum {
    MOST_INPUTS = 64,
    MOST_ELEMENTS = 1 << 17 /* a larger input repeats one element, and so takes no memory */
};

typedef struct trial {
    const uint8_t *bytes;
    size_t size;
    uint64_t random;
    sl_input inputs[MOST_INPUTS];
    size_t input_count;
    size_t minimum; /* 0 unless it is known exactly */
    bool timed_out;
    uint64_t outputs; /* a digest */
} trial;

/* Mostly small enough to be indices and sizes. */
static number make_number(uint64_t *random, sl_dtype dtype, bool is_wild) {
    static const number wild[] = {-1, -9, 100, 1e-40, 3e9, -3e9, 9e18, -9e18, 3e38, INFINITY, NAN};
    if (is_wild && draw(random, 4) == 0) {
        return wild[draw(random, SL_COUNT_OF(wild))];
    }
    return is_float_type(dtype) ? (number)draw(random, 64) / 16 - 1 : (number)draw(random, 2);
}

static sl_value *make_tensor(uint64_t *random, const sl_port *port) {
    static int64_t zeros[SL_MAX_RANK], element;
    int rank = port->rank < 0 ? (int)draw(random, 4) : (int)sl_min(port->rank, SL_MAX_RANK);
    int64_t dims[SL_MAX_RANK], free_length = (int64_t)draw(random, 5);
    for (int axis = 0; axis < rank; axis++) {
        dims[axis] = port->rank < 0 || port->dims[axis] < 0 ? free_length : port->dims[axis];
    }
    sl_value *value = NULL;
    if (!succeeded(sl_value_wrap(port->dtype, rank, dims, zeros, &element, &value)) ||
        sl_value_count(value) > MOST_ELEMENTS) {
        return value;
    }
    sl_value_release(value);
    REQUIRE(succeeded(sl_value_create(port->dtype, rank, dims, &value)));
    bool is_wild = draw(random, 8) == 0;
    size_t count = sl_value_count(value), size = sl_dtype_bytes(port->dtype);
    size_t period = sl_size_min(count, 61);
    uint8_t *data = sl_value_data(value);
    for (size_t i = 0; i < period; i++) {
        if (is_storable_type(port->dtype)) {
            store_number(data, port->dtype, i, make_number(random, port->dtype, is_wild));
        } else {
            data[i * size] = (uint8_t)draw(random, 256);
        }
    }
    for (size_t done = period; done < count; done *= 2) {
        memcpy(data + done * size, data, sl_size_min(done, count - done) * size);
    }
    return value;
}

static sl_value *make_sequence(uint64_t *random, const sl_port *port) {
    sl_value *items[3], *sequence = NULL;
    size_t count = 0, wanted = draw(random, SL_COUNT_OF(items) + 1);
    while (count < wanted && (items[count] = make_tensor(random, port))) {
        count++;
    }
    if (!succeeded(sl_value_create_sequence(port->dtype, items, count, &sequence))) {
        while (count > 0) {
            sl_value_release(items[--count]);
        }
    }
    return sequence;
}

static void add_input(trial *self, const sl_port *port) {
    if (self->input_count == MOST_INPUTS || (port->optional && draw(&self->random, 2))) {
        return;
    }
    sl_value *value = port->kind == SL_KIND_SEQUENCE ? make_sequence(&self->random, port)
                                                     : make_tensor(&self->random, port);
    if (value) {
        self->inputs[self->input_count++] = (sl_input){port->name, value};
    }
}

static void make_inputs(trial *self, const sl_model_info *info) {
    for (size_t i = 0; i < info->input_count; i++) {
        add_input(self, &info->inputs[i]);
    }
    for (size_t i = 0; i < info->overridable_count; i++) {
        if (draw(&self->random, 8) == 0) {
            add_input(self, &info->overridable[i]);
        }
    }
}

static uint64_t digest_value(const sl_value *value) {
    if (sl_value_kind(value) == SL_KIND_TENSOR) {
        return digest(sl_value_data(value),
                      sl_value_count(value) * sl_dtype_bytes(sl_value_dtype(value)));
    }
    uint64_t sum = 0;
    for (size_t i = 0; sl_value_kind(value) == SL_KIND_SEQUENCE && i < sl_value_count(value); i++) {
        sum = sum * 31 + digest_value(sl_value_item(value, i));
    }
    return sum;
}

static void ask_minimum(trial *self, sl_model *model) {
    sl_minimum minimum;
    if (succeeded(
            sl_model_minimum_memory(model, self->inputs, self->input_count, NULL, &minimum))) {
        self->minimum = minimum.exact ? minimum.bytes : 0;
    }
}

static bool run(trial *self, sl_model *model) {
    const sl_model_info *info = sl_model_describe(model);
    make_inputs(self, info);
    sl_run_options options = {.size = sizeof options, .timeout = TIMEOUT};
    sl_value **outputs = calloc(info->output_count + 1, sizeof *outputs);
    REQUIRE(outputs);
    sl_status status = sl_model_run(model, self->inputs, self->input_count, outputs, &options);
    self->timed_out = sl_status_code(status) == SL_CODE_DEADLINE;
    if (!self->timed_out && draw(&self->random, 2)) {
        ask_minimum(self, model); /* which has no timeout */
    }
    bool ran = succeeded(status);
    for (size_t i = 0; i < info->output_count; i++) {
        REQUIRE(ran == (outputs[i] != NULL));
        self->outputs = self->outputs * 31 + (ran ? digest_value(outputs[i]) : 0);
        sl_value_release(outputs[i]);
    }
    free(outputs);
    for (size_t i = 0; i < self->input_count; i++) {
        sl_value_release((sl_value *)self->inputs[i].value);
    }
    return ran;
}

/* In a Runtime of its own, so that a finding needs no other input to show it. */
static bool load_and_run(trial *self, size_t memory) {
    sl_runtime_options limits = {.size = sizeof limits, .memory = memory, .threads = 1};
    sl_runtime *runtime = NULL;
    REQUIRE(succeeded(sl_runtime_create(&limits, &runtime)));
    sl_model_options options = {.size = sizeof options,
                                .allow_unsupported = draw(&self->random, 2)};
    sl_model *model = NULL;
    sl_status status =
        draw(&self->random, 2)
            ? sl_model_load_memory(runtime, self->bytes, self->size, &options, &model)
            : sl_model_load(runtime, file_of(self->bytes, self->size), &options, &model);
    bool ran = succeeded(status) && run(self, model);
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(runtime, &stats);
    REQUIRE(stats.memory_peak <= memory);
    sl_model_release(model);
    sl_runtime_release(runtime);
    return ran;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){DISK, DISK}) == 0);
    trial roomy = {.bytes = bytes, .size = size, .random = digest(bytes, size)}, tight = roomy;
    bool ran = load_and_run(&roomy, MEMORY);
    accepted_inputs += ran || roomy.timed_out;
    if (ran && roomy.minimum && load_and_run(&tight, roomy.minimum)) {
        REQUIRE(tight.outputs == roomy.outputs);
    }
    return 0;
}
