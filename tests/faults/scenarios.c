/* Loading, running, a channel program, training and saving; all through the public API. */
#include "faults/scenarios.h"

#include <sched.h>
#include <string.h>

#include "base/status.h"
#include "faults/digest.h"
#include "faults/interruptions.h"
#include "support/eager.h"

static void note(scene *self, uint64_t digest) {
    REQUIRE(self->got.count < MOST_RESULTS);
    self->got.results[self->got.count++] = digest;
}

static void take(scene *self, sl_value *value) {
    size_t bytes = sl_value_count(value) * sl_dtype_bytes(sl_value_dtype(value));
    note(self, digest_of(sl_value_data(value), bytes));
    sl_value_release(value);
}

/* A run may have started before its submission has returned. */
static void note_step(void *is_offered, const sl_observed *step) {
    (void)step;
    while (is_offered && !*(atomic_bool *)is_offered) {
        sched_yield();
    }
    interruption_note_moment();
}

static sl_status submit(scene *self, sl_model *model) {
    atomic_bool is_offered = false;
    sl_observer observer = {sizeof observer, (void *)&is_offered, .operator_start = note_step};
    sl_run_options options = {sizeof options, .observers = &observer, .observer_count = 1};
    sl_submission submission = {sizeof submission, &(sl_input){"x", self->x}, .input_count = 1};
    sl_run *run = NULL;
    SL_TRY(sl_model_submit(model, &submission, &options, &run));
    target_offer(TARGET_RUN, run);
    is_offered = true;
    sl_status status = sl_run_wait(run, -1);
    if (!status) {
        take(self, sl_run_take_output(run, 0));
    }
    sl_run_release(target_withdraw(TARGET_RUN));
    return status;
}

static sl_status run_and_warm(scene *self, sl_model *model) {
    sl_value *output = NULL;
    sl_run_options warm = {sizeof warm, .warm = true};
    SL_TRY(sl_model_run(model, &(sl_input){"x", self->x}, 1, &output, &warm));
    take(self, output);
    return SL_OK;
}

static sl_status run_model(scene *self) {
    sl_model *model = NULL;
    SL_TRY(sl_model_load(self->runtime, self->model, NULL, &model));
    target_offer(TARGET_MODEL, model);
    sl_status status = submit(self, model);
    status = status ? status : run_and_warm(self, model);
    sl_model_release(target_withdraw(TARGET_MODEL));
    return status;
}

/* A queued load of two models, with a run that is submitted before it has ended. */
static sl_status run_loading(scene *self) {
    sl_model_source sources[] = {{"first", self->model}, {"second", self->model}};
    sl_model *models[SL_COUNT_OF(sources)];
    answer loaded = ANSWER_INITIALIZER;
    SL_TRY(sl_runtime_load(self->runtime, sources, SL_COUNT_OF(sources), NULL, answer_record,
                           &loaded, models));
    target_offer(TARGET_MODEL, models[0]);
    sl_status status = submit(self, models[0]);
    sl_code code = answer_await(&loaded);
    REQUIRE(status || code == SL_CODE_OK);
    status = status ? status : run_and_warm(self, models[1]);
    status = status ? status : run_and_warm(self, models[0]);
    sl_model_release(target_withdraw(TARGET_MODEL));
    sl_model_release(models[1]);
    return status;
}

/* For a call that another thread may release the channel during. */
#define WITHOUT_HANDLE(call) (target_let_go_of_channel(), target_take_back_channel(call))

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
        SL_TRY(WITHOUT_HANDLE(SL_OK));
    }
    SL_TRY(sl_channel_drop(channel, chain[4], NULL));
    SL_TRY(sl_channel_delete(channel, chain[1]));
    SL_TRY(sl_channel_swap_in(channel, chain[3]));
    for (size_t i = SL_COUNT_OF(chain) - 1; i > 1; i--) {
        SL_TRY(get(self, channel, chain[i]));
        SL_TRY(WITHOUT_HANDLE(SL_OK));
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
    SL_TRY(WITHOUT_HANDLE(sl_module_run(module, &call, &output)));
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
        SL_TRY(WITHOUT_HANDLE(sl_checkpoint_put(file, info->tensors[i].name, &tensor)));
        SL_TRY(get(self, channel, tensor));
    }
    return SL_OK;
}

/* Passes on the result of a save, which has been offered as a target. */
static sl_status end_save(scene *self, sl_status status) {
    target_withdraw(TARGET_SAVE);
    SL_TRY(status);
    self->saved = survey_saved().digest;
    note(self, self->saved);
    return SL_OK;
}

static sl_status save_module(scene *self, const sl_module *module) {
    target_offer(TARGET_SAVE, self);
    return WITHOUT_HANDLE(end_save(self, sl_module_save(module, SAVED_MODEL)));
}

static sl_status save_state(scene *self, sl_channel *channel, const sl_module *module) {
    const sl_module_info *info = sl_module_describe(module);
    sl_checkpoint_contents contents = {sizeof contents, info->state,
                                       .tensor_count = info->state_count};
    target_offer(TARGET_SAVE, self);
    SL_TRY(end_save(self, sl_checkpoint_save(channel, SAVED_CHECKPOINT, &contents)));
    sl_checkpoint *file = NULL;
    SL_TRY(sl_checkpoint_open(channel, SAVED_CHECKPOINT, &file));
    sl_status status = read_checkpoint(self, channel, file);
    sl_checkpoint_release(file);
    return status;
}

static sl_status train(scene *self, sl_channel *channel, const sl_module *module) {
    SL_TRY(step(self, channel, module));
    SL_TRY(save_module(self, module));
    return save_state(self, channel, module);
}

/* The second save has an earlier one's external data to remove. */
static sl_status save_twice(scene *self, sl_channel *channel, const sl_module *module) {
    SL_TRY(save_module(self, module));
    sl_handle weight = sl_module_describe(module)->state[0].tensor;
    bool recorded = sl_gradient_record(false);
    sl_status status = try_apply(channel, (sl_apply){CALL("Neg", weight), .update = true}, &weight);
    sl_gradient_record(recorded);
    return status ? status : save_module(self, module);
}

static sl_status with_module(scene *self, sl_channel *channel,
                             sl_status (*work)(scene *, sl_channel *, const sl_module *)) {
    sl_module *module = NULL;
    sl_module_options options = {sizeof options, .trainable = true};
    SL_TRY(sl_module_load(channel, self->model, &options, &module));
    sl_status status = work(self, channel, module);
    sl_module_release(module);
    return status;
}

/* `work` is NULL for the program that needs no module. An observer sends every operator through
 * the queue, so there is one only where steps have to be counted. */
static sl_status on_channel(scene *self,
                            sl_status (*work)(scene *, sl_channel *, const sl_module *)) {
    sl_observer observer = {sizeof observer, .operator_start = note_step};
    sl_channel_options options = {sizeof options,
                                  .observer = interruption_is_armed() ? &observer : NULL};
    sl_channel *channel = NULL;
    SL_TRY(sl_channel_create(self->runtime, &options, &channel));
    target_offer(TARGET_CHANNEL, channel);
    sl_status status = work ? with_module(self, channel, work) : compute(self, channel);
    channel = target_withdraw(TARGET_CHANNEL);
    status = status ? status : sl_channel_close(channel);
    sl_channel_release(channel);
    return status;
}

static sl_status run_channel(scene *self) {
    return on_channel(self, NULL);
}

static sl_status run_training(scene *self) {
    return on_channel(self, train);
}

static sl_status run_saving(scene *self) {
    return on_channel(self, save_twice);
}

scenario *scenario_find(const char *name) {
    static const struct {
        const char *name;
        scenario *work;
    } all[] = {{"load", run_loading},
               {"run", run_model},
               {"channel", run_channel},
               {"train", run_training},
               {"save", run_saving}};
    for (size_t i = 0; i < SL_COUNT_OF(all); i++) {
        if (strcmp(name, all[i].name) == 0) {
            return all[i].work;
        }
    }
    return NULL;
}
