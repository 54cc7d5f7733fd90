/* Answers what a run would take, by planning it on shapes alone. */
#include "sluice/inquiry.h"

#include "base/options.h"
#include "runtime/model/model.h"
#include "runtime/queue/turn.h"
#include "runtime/run/fitting.h"

typedef struct inquiry {
    sl_compiled *compiled;
    sl_ports ports;
    sl_status (*answer)(struct inquiry *self, bool is_last_attempt);
    void *result;
} inquiry;

static sl_status attempt(void *context, bool last) {
    inquiry *self = context;
    sl_status status = sl_ports_open(&self->ports, true);
    if (!status) {
        status = self->answer(self, last);
    }
    sl_ports_close(&self->ports, false);
    return status;
}

static sl_status inquire(inquiry *self, sl_model *model, const sl_input *inputs, size_t input_count,
                         const sl_run_options *given) {
    sl_run_options options;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    SL_TRY(sl_model_check_runnable(model));
    sl_runtime *runtime = model->runtime;
    self->compiled = model->compiled;
    sl_ports_init(&self->ports, &runtime->heap, &runtime->spill);
    sl_submission submission = {.inputs = inputs, .input_count = input_count};
    sl_status status = sl_ports_take(&self->ports, &submission, &options);
    if (!status) {
        status = sl_ports_match(&self->ports, self->compiled);
    }
    if (!status) {
        status = sl_turn_take(runtime, attempt, self);
    }
    sl_ports_destroy(&self->ports);
    return sl_status_within(status, "%s", self->compiled->label);
}

static sl_status answer_minimum(inquiry *self, bool is_last_attempt) {
    return sl_fit_minimum(self->compiled, &self->ports, is_last_attempt, self->result);
}

sl_status sl_model_minimum_memory(sl_model *model, const sl_input *inputs, size_t input_count,
                                  const sl_run_options *options, sl_minimum *minimum) {
    SL_REQUIRE(model);
    SL_REQUIRE(minimum);
    sl_minimum found;
    SL_TRY(inquire(&(inquiry){.answer = answer_minimum, .result = &found}, model, inputs,
                   input_count, options));
    *minimum = found;
    return SL_OK;
}

static sl_status answer_split(inquiry *self, bool is_last_attempt) {
    (void)is_last_attempt;
    sl_plan *plan = NULL;
    SL_TRY(sl_plan_create(&self->compiled->planner, (sl_plan_terms){.target = SIZE_MAX}, 0,
                          self->ports.holder.live, &plan));
    sl_split *split = self->result;
    split->stretch_count = plan->stretches.count;
    split->whole = plan->is_last;
    for (size_t i = 0; i < sl_size_min(split->capacity, split->stretch_count); i++) {
        split->stretches[i] = plan->stretches.items[i];
    }
    for (size_t device = 0; device < SL_MAX_DEVICES; device++) {
        split->shares[device] =
            (sl_share){device ? plan->arena_bytes[device] : 0, plan->weights_on[device].resident,
                       plan->weights_on[device].streamed};
    }
    sl_plan_release(plan);
    return SL_OK;
}

sl_status sl_model_split(sl_model *model, const sl_input *inputs, size_t input_count,
                         sl_split *split) {
    SL_REQUIRE(model);
    SL_REQUIRE(split);
    return inquire(&(inquiry){.answer = answer_split, .result = split}, model, inputs, input_count,
                   NULL);
}
