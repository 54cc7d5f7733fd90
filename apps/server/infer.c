/* Parse, run, print. The first and the last go to a worker when they would hold up the loop. */
#include "infer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "datatypes.h"
#include "request.h"

/* Each is a few tenths of a millisecond's work. */
enum {
    MOST_JSON_ON_LOOP = 16 << 10,
    MOST_BYTES_ON_LOOP = 1 << 20,
    MOST_ELEMENTS_ON_LOOP = 2048
};

typedef struct inference {
    exchange *exchange;
    request request;
    member member;
    response response;
    attachment *attachments;
    job job;
    atomic_bool is_abandoned; /* the worker reads it */
} inference;

static void work_on(inference *self, bool is_slow, void (*work)(job *), void (*done)(job *)) {
    self->job = (job){.work = work, .done = done};
    if (is_slow) {
        worker_give(&self->exchange->server->codec, &self->job);
    } else {
        work(&self->job);
        done(&self->job);
    }
}

static bool check_wanted(inference *self) {
    return !atomic_load(&self->is_abandoned) ||
           REFUSE(&self->exchange->failure, HTTP_HUNG_UP, "the client hung up");
}

static void release_inputs(inference *self) {
    request_release_inputs(&self->request);
    buffer_clear(&self->exchange->body);
    claim_release(&self->exchange->request_memory);
}

static void print(job *work) {
    inference *self = CONTAINER_OF(work, inference, job);
    exchange *asked = self->exchange;
    if (check_wanted(self) &&
        !buffer_print(&asked->text, print_response, &self->response, &asked->failure)) {
        fault_within(&asked->failure, "the JSON from", self->response.model);
    }
}

static void finish(job *work) {
    inference *self = CONTAINER_OF(work, inference, job);
    if (self->exchange->attachment_count == 0 || self->exchange->failure.status) {
        member_release(&self->member);
    }
    exchange_finish(self->exchange);
}

/* Leaves out the optional outputs that are empty. Adds up the elements that go into the JSON. */
static bool take_outputs(inference *self, size_t *printed) {
    exchange *asked = self->exchange;
    response *answer = &self->response;
    size_t wanted = answer->output_count;
    answer->output_count = 0;
    for (size_t i = 0; i < wanted; i++) {
        output each = answer->outputs[i];
        if (!member_output(&self->member, &each)) {
            continue;
        }
        if (!datatype_name(each.dtype)) {
            return REFUSE(&asked->failure, HTTP_INTERNAL,
                          "output \"%s\" is %s, which the protocol lacks", each.name,
                          sl_dtype_name(each.dtype));
        }
        answer->outputs[answer->output_count++] = each;
        if (each.binary) {
            self->attachments[asked->attachment_count++] =
                (attachment){each.data, each.count * sl_dtype_bytes(each.dtype)};
        } else {
            *printed += each.count;
        }
    }
    return true;
}

static void respond(member *ended) {
    inference *self = CONTAINER_OF(ended, inference, member);
    exchange *asked = self->exchange;
    size_t printed = 0;
    bool succeeded = !asked->failure.status && take_outputs(self, &printed);
    release_inputs(self);
    if (succeeded) {
        asked->response_memory.beside = member_output_bytes(ended);
        work_on(self, printed > MOST_ELEMENTS_ON_LOOP, print, finish);
    } else {
        finish(&self->job);
    }
}

static bool choose_output(inference *self, const sl_model_info *info, const wanted_output *wanted) {
    response *answer = &self->response;
    size_t index = 0;
    while (index < info->output_count && strcmp(info->outputs[index].name, wanted->name) != 0) {
        index++;
    }
    if (index == info->output_count) {
        return REFUSE(&self->exchange->failure, HTTP_BAD_REQUEST,
                      "model \"%s\" has no output \"%.200s\"", answer->model, wanted->name);
    }
    for (size_t i = 0; i < answer->output_count; i++) {
        if (answer->outputs[i].index == index) {
            return REFUSE(&self->exchange->failure, HTTP_BAD_REQUEST,
                          "output \"%s\" is asked for twice", wanted->name);
        }
    }
    answer->outputs[answer->output_count++] =
        (output){.name = info->outputs[index].name, .index = index, .binary = wanted->binary};
    return true;
}

static bool choose_outputs(inference *self) {
    const request *parsed = &self->request;
    const sl_model_info *info = sl_model_describe(self->member.model->model);
    response *answer = &self->response;
    answer->outputs = calloc(info->output_count + 1, sizeof *answer->outputs);
    self->exchange->attachments = self->attachments =
        calloc(info->output_count + 1, sizeof *self->attachments);
    bool chosen =
        (answer->outputs && self->attachments) || REFUSE_OUT_OF_MEMORY(&self->exchange->failure);
    for (size_t i = 0; chosen && i < parsed->output_count; i++) {
        chosen = choose_output(self, info, &parsed->outputs[i]);
    }
    for (size_t i = 0; chosen && parsed->output_count == 0 && i < info->output_count; i++) {
        answer->outputs[answer->output_count++] =
            (output){.name = info->outputs[i].name, .index = i, .binary = parsed->binary_outputs};
    }
    return chosen;
}

static void parse(job *work) {
    inference *self = CONTAINER_OF(work, inference, job);
    exchange *asked = self->exchange;
    if (check_wanted(self) &&
        request_parse(asked->body.bytes, asked->body.length, asked->json_bytes,
                      &asked->request_memory, &self->request, &asked->failure) &&
        !self->request.borrows_body) {
        buffer_clear(&asked->body);
    }
}

static void run(job *work) {
    inference *self = CONTAINER_OF(work, inference, job);
    exchange *asked = self->exchange;
    const request *parsed = &self->request;
    asked->id = self->response.id = parsed->id;
    if (asked->failure.status || !check_wanted(self) || !choose_outputs(self)) {
        respond(&self->member);
        return;
    }
    self->member.inputs = parsed->inputs;
    self->member.input_count = parsed->input_count;
    self->member.priority = parsed->priority;
    self->member.deadline_ms =
        parsed->timeout_ms > 0 ? asked->start_ms + parsed->timeout_ms : INFINITY;
    member_submit(&self->member, &asked->server->batcher);
}

static void abandon(void *state) {
    inference *self = state;
    atomic_store(&self->is_abandoned, true);
    member_cancel(&self->member);
}

static void release(void *state) {
    inference *self = state;
    member_release(&self->member);
    served_release(self->member.model);
    request_release(&self->request);
    free(self->response.outputs);
    free(self->attachments);
    free(self);
}

void answer_infer(exchange *asked) {
    served *model =
        repository_find(&asked->server->repository, asked->model, asked->version, &asked->failure);
    inference *self = model ? malloc(sizeof *self) : NULL;
    if (!self) {
        (void)REFUSE_OUT_OF_MEMORY(&asked->failure); /* unless it has failed already */
        exchange_finish(asked);
        return;
    }
    *self = (inference){
        .exchange = asked,
        .member = {.model = served_hold(model), .failure = &asked->failure, .ended = respond},
        .response = {.model = model->name, .version = model->version}};
    asked->state = asked->connection->context = self;
    asked->release = release;
    asked->connection->abandon = abandon;
    asked->json_bytes = asked->json_bytes == SIZE_MAX ? asked->body.length : asked->json_bytes;
    work_on(self, asked->json_bytes > MOST_JSON_ON_LOOP || asked->body.length > MOST_BYTES_ON_LOOP,
            parse, run);
}
