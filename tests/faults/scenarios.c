/* Running a model, a channel program, and training with saving; all through the public API. */
#include "faults/scenarios.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/status.h"
#include "faults/faults.h"
#include "support/eager.h"

uint64_t digest_of(uint64_t digest, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) { /* FNV-1a */
        digest = (digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    }
    return digest;
}

static void take(scene *self, sl_value *value) {
    size_t bytes = sl_value_count(value) * sl_dtype_bytes(sl_value_dtype(value));
    self->digest = digest_of(self->digest, sl_value_data(value), bytes);
    sl_value_release(value);
}

static void cancel_if_due(void *context, const sl_observed *step) {
    (void)step;
    _Atomic(sl_run *) *run = context;
    if (fault_strikes(FAULT_STEP)) {
        while (!*run) { /* the run may have started before its submission has returned */
            sched_yield();
        }
        sl_run_cancel(*run);
    }
}

static sl_status submit(scene *self, sl_model *model, const sl_input *input) {
    _Atomic(sl_run *) shared = NULL;
    sl_observer observer = {sizeof observer, (void *)&shared, .operator_start = cancel_if_due};
    sl_run_options options = {sizeof options, .observers = &observer, .observer_count = 1};
    sl_submission submission = {sizeof submission, input, .input_count = 1};
    sl_run *run = NULL;
    SL_TRY(sl_model_submit(model, &submission, &options, &run));
    shared = run;
    sl_status status = sl_run_wait(run, -1);
    if (!status) {
        take(self, sl_run_take_output(run, 0));
    }
    sl_run_release(run);
    return status;
}

static sl_status run_twice(scene *self, sl_model *model) {
    sl_input input = {"x", self->x};
    SL_TRY(submit(self, model, &input));
    sl_value *output = NULL;
    sl_run_options warm = {sizeof warm, .warm = true};
    SL_TRY(sl_model_run(model, &input, 1, &output, &warm));
    take(self, output);
    return SL_OK;
}

static sl_status run_model(scene *self) {
    sl_model *model = NULL;
    SL_TRY(sl_model_load(self->runtime, self->model, NULL, &model));
    sl_status status = run_twice(self, model);
    sl_model_release(model);
    return status;
}

static sl_status get(scene *self, sl_channel *channel, sl_handle tensor) {
    sl_value *value = NULL;
    SL_TRY(sl_channel_get(channel, tensor, &value));
    take(self, value);
    return SL_OK;
}

#define ISSUE(result, ...) \
    sl_channel_apply(channel, &(sl_apply){sizeof(sl_apply), CALL(__VA_ARGS__)}, result)

/* A chain that is longer than the limit has room for, and is then read backwards. */
static sl_status compute(scene *self, sl_channel *channel) {
    sl_handle chain[12];
    SL_TRY(sl_channel_put(channel, self->x, NULL, &chain[0]));
    for (size_t i = 1; i < SL_COUNT_OF(chain); i++) {
        SL_TRY(i % 2 ? ISSUE(&chain[i], "Tanh", chain[i - 1])
                     : ISSUE(&chain[i], "Add", chain[i - 1], chain[i / 2]));
        SL_TRY(i % 3 ? SL_OK : sl_channel_swap_out(channel, chain[i]));
    }
    SL_TRY(sl_channel_drop(channel, chain[4], NULL));
    SL_TRY(sl_channel_delete(channel, chain[1]));
    SL_TRY(sl_channel_swap_in(channel, chain[3]));
    for (size_t i = SL_COUNT_OF(chain) - 1; i > 1; i--) {
        SL_TRY(get(self, channel, chain[i]));
    }
    return SL_OK;
}

static sl_status descend(sl_channel *channel, sl_handle weight) {
    sl_handle gradient = 0;
    SL_TRY(sl_gradient_get(channel, weight, &gradient));
    bool recorded = sl_gradient_record(false);
    sl_apply update = {sizeof update, CALL("Sub", weight, gradient), .update = true};
    sl_status status = sl_channel_apply(channel, &update, &weight);
    sl_gradient_record(recorded);
    SL_TRY(status);
    SL_TRY(sl_channel_delete(channel, gradient));
    return sl_gradient_set(channel, weight, 0);
}

static sl_status step(scene *self, sl_channel *channel, const sl_module *module) {
    sl_named_tensor input = {"x", 0};
    SL_TRY(sl_channel_put(channel, self->x, NULL, &input.tensor));
    sl_module_call call = {sizeof call, &input, .input_count = 1, .training = true};
    sl_handle output = 0;
    sl_handle loss = 0;
    SL_TRY(sl_module_run(module, &call, &output));
    SL_TRY(ISSUE(&loss, "ReduceMean", output));
    SL_TRY(sl_gradient_backward(channel, loss, NULL));
    const sl_module_info *info = sl_module_describe(module);
    for (size_t i = 0; i < info->parameter_count; i++) {
        SL_TRY(descend(channel, info->state[i].tensor));
    }
    return get(self, channel, loss);
}

static sl_status read_checkpoint(scene *self, sl_channel *channel, const sl_checkpoint *file) {
    const sl_checkpoint_info *info = sl_checkpoint_describe(file);
    for (size_t i = 0; i < info->tensor_count; i++) {
        sl_handle tensor = 0;
        SL_TRY(sl_checkpoint_put(file, info->tensors[i].name, &tensor));
        SL_TRY(get(self, channel, tensor));
    }
    return SL_OK;
}

static sl_status save(scene *self, sl_channel *channel, const sl_module *module) {
    SL_TRY(sl_module_save(module, SAVED_MODEL));
    const sl_module_info *info = sl_module_describe(module);
    sl_checkpoint_contents contents = {sizeof contents, info->state,
                                       .tensor_count = info->state_count};
    SL_TRY(sl_checkpoint_save(channel, SAVED_CHECKPOINT, &contents));
    sl_checkpoint *file = NULL;
    SL_TRY(sl_checkpoint_open(channel, SAVED_CHECKPOINT, &file));
    sl_status status = read_checkpoint(self, channel, file);
    sl_checkpoint_release(file);
    return status;
}

static sl_status train(scene *self, sl_channel *channel) {
    sl_module *module = NULL;
    sl_module_options options = {sizeof options, .trainable = true};
    SL_TRY(sl_module_load(channel, self->model, &options, &module));
    sl_status status = step(self, channel, module);
    status = status ? status : save(self, channel, module);
    sl_module_release(module);
    return status;
}

static sl_status on_channel(scene *self, sl_status (*work)(scene *, sl_channel *)) {
    sl_channel *channel = NULL;
    SL_TRY(sl_channel_create(self->runtime, NULL, &channel));
    sl_status status = work(self, channel);
    status = status ? status : sl_channel_close(channel);
    sl_channel_release(channel);
    return status;
}

static sl_status run_channel(scene *self) {
    return on_channel(self, compute);
}

static sl_status run_training(scene *self) {
    return on_channel(self, train);
}

scenario *scenario_find(const char *name) {
    return strcmp(name, "run") == 0       ? run_model
           : strcmp(name, "channel") == 0 ? run_channel
           : strcmp(name, "train") == 0   ? run_training
                                          : NULL;
}
