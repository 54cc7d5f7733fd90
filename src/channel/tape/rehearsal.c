/* The gradient function is given an emitter that only pretends, and notes what it is asked for. */
#include "channel/tape/rehearsal.h"

#include "ops/gradient.h"

typedef struct rehearsal {
    sl_backward backward;
    sl_record *record;
    const sl_view *inputs; /* NULL once they have been saved */
    size_t given;
} rehearsal;

enum {
    ANY_REF = 1,
    AWAITED = -1 /* the offset of an output's empty view, until there is an output to save */
};

static sl_ref note_saved(sl_backward *b, size_t operand) {
    rehearsal *self = SL_CONTAINER_OF(b, rehearsal, backward);
    sl_view *saved = &self->record->saved[operand];
    if (self->inputs && operand >= b->call->input_count) {
        saved->offset = AWAITED;
    } else if (self->inputs && !saved->cell) {
        *saved = sl_view_copy(&self->inputs[operand]);
    }
    return ANY_REF;
}

static sl_ref pretend_seed(sl_backward *b, size_t output) {
    (void)b;
    (void)output;
    return ANY_REF;
}

static sl_ref pretend_put(sl_backward *b, const sl_tensor *tensor, const void *elements) {
    (void)b;
    (void)tensor;
    (void)elements;
    return ANY_REF;
}

static void pretend_issue(sl_backward *b, const sl_issue *issue) {
    (void)b;
    for (size_t i = 0; i < issue->output_count; i++) {
        issue->outputs[i] = ANY_REF;
    }
}

static void note_given(sl_backward *b, size_t input, sl_ref gradient) {
    (void)input;
    (void)gradient;
    SL_CONTAINER_OF(b, rehearsal, backward)->given++;
}

static bool is_wanted(const sl_backward *b, size_t input) {
    return SL_CONTAINER_OF(b, rehearsal, backward)->record->sources[input] != NULL;
}

static sl_status rehearse(sl_record *record, const sl_view *inputs) {
    static const sl_emitter pretence = {note_saved,    pretend_seed, pretend_put,
                                        pretend_issue, note_given,   is_wanted};
    const sl_call *call = &record->routine->call;
    if (!call->op->gradient) {
        return sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient");
    }
    if (record->routine->kind == SL_ROUTINE_DEFERRED) {
        return sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient while its shapes are not known");
    }
    rehearsal self = {{.call = call, .emitter = &pretence}, record, inputs, 0};
    call->op->gradient(&self.backward);
    SL_TRY(self.backward.error);
    size_t wanted = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        wanted += record->sources[i] != NULL;
    }
    return self.given == wanted
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient for one of its tracked inputs");
}

sl_status sl_record_check(sl_record *record) {
    sl_status status = record->is_spent
                           ? sl_fail(SL_CODE_STATE, "its gradient has been taken already, and the "
                                                    "tape was not kept")
                           : rehearse(record, NULL);
    return sl_site_blame(&record->site, status);
}

void sl_record_save_inputs(sl_record *record, const sl_view *inputs) {
    sl_status_release(rehearse(record, inputs)); /* it matters only if the gradient is asked for */
}

void sl_record_save_outputs(sl_record *record, const sl_view *outputs) {
    const sl_call *call = &record->routine->call;
    for (size_t i = 0; i < call->output_count; i++) {
        sl_view *saved = &record->saved[call->input_count + i];
        if (saved->offset == AWAITED) {
            *saved = sl_view_copy(&outputs[i]);
        }
    }
}
