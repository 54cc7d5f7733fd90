/* The lagging device's streams: a thread each, which works through a list. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "support/check.h"
#include "support/lagging_state.h"

static size_t count_of(const sl_shape *shape) {
    size_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        count *= (size_t)shape->dims[axis];
    }
    return count;
}

static float apply(const char *name, float a, float b) {
    if (strcmp(name, "Add") == 0) {
        return a + b;
    }
    if (strcmp(name, "Mul") == 0) {
        return a * b;
    }
    if (strcmp(name, "Relu") == 0) {
        return a > 0 ? a : 0;
    }
    return strcmp(name, "Neg") == 0 ? -a : a;
}

static void run_kernel(lagging *device, const sl_operation *operation, void *const *addresses) {
    size_t count = count_of(&operation->outputs[0]);
    if (count == 0) {
        return;
    }
    size_t second = operation->domain[0] ? 0 : operation->input_count - 1;
    size_t a_count = count_of(&operation->inputs[0]);
    size_t b_count = count_of(&operation->inputs[second]);
    const float *a = lagging_resolve(device, addresses[0], a_count * sizeof *a);
    const float *b = lagging_resolve(device, addresses[second], b_count * sizeof *b);
    float *y = lagging_resolve(device, addresses[operation->input_count], count * sizeof *y);
    for (size_t i = 0; a && b && y && i < count; i++) {
        y[i] = apply(operation->name, a[i % a_count], b[i % b_count]);
    }
}

static void run_copy(lagging *device, const lagging_item *item) {
    void *to = item->direction == SL_DEVICE_TO_HOST
                   ? item->to
                   : lagging_resolve(device, item->to, item->bytes);
    const void *from = item->direction == SL_HOST_TO_DEVICE
                           ? item->from
                           : lagging_resolve(device, item->from, item->bytes);
    if (to && from) {
        memmove(to, from, item->bytes);
    }
}

static void keep_error(lagging_stream *stream, const char *message) {
    stream->error = stream->error ? stream->error : sl_status_create(SL_CODE_DEVICE, message);
}

/* Mostly nothing, so that long tests stay quick. */
static void dawdle(lagging_stream *stream) {
    uint64_t choice = stream->device->options.jitter ? random_next(&stream->random) % 256 : 255;
    if (choice == 0) {
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    } else if (choice < 8) {
        sched_yield();
    }
}

/* Without the lock. */
static void perform(lagging_stream *stream, const lagging_item *item, bool dead) {
    dawdle(stream);
    if (dead || item->fails) {
        keep_error(stream, dead ? "the stream is dead" : "the kernel broke");
    } else if (item->work == LAGGING_COPY) {
        run_copy(stream->device, item);
    } else if (item->work == LAGGING_LAUNCH) {
        run_kernel(stream->device, item->operation, item->addresses);
    }
    if (item->work == LAGGING_NOTICE) {
        sl_status error = stream->error;
        stream->error = SL_OK;
        item->reached(item->argument, error);
    }
}

static bool can_start(const lagging_stream *stream) {
    const lagging_item *item = stream->first;
    if (!item || stream->dead || stream->stopping) {
        return item != NULL;
    }
    return !stream->held && !(item->work == LAGGING_NOTICE && stream->delays_notices) &&
           !(item->work == LAGGING_WAIT && item->event->reached < item->record);
}

static void stir_streams(lagging *device) {
    for (unsigned i = 0; i < SL_MAX_STREAMS; i++) {
        if (can_start(&device->streams[i])) {
            pthread_cond_signal(&device->streams[i].stirred);
        }
    }
}

static void finish(lagging *device, const lagging_item *item) {
    device->counts.done[item->work]++;
    if (!device->options.unlogged) {
        device->log[item->entry].finished = ++device->finished;
    }
    if (item->work == LAGGING_RECORD && item->record > item->event->reached) {
        item->event->reached = item->record;
        stir_streams(device);
    }
    pthread_cond_broadcast(&device->changed);
}

static void *serve(void *argument) {
    lagging_stream *stream = argument;
    lagging *device = stream->device;
    pthread_mutex_lock(&device->lock);
    while (stream->first || !stream->stopping) {
        lagging_item *item = stream->first;
        if (!item || !can_start(stream)) {
            pthread_cond_wait(&stream->stirred, &device->lock);
            continue;
        }
        stream->first = item->next;
        bool dead = stream->dead;
        stream->touching = item->work != LAGGING_NOTICE;
        pthread_mutex_unlock(&device->lock);
        perform(stream, item, dead);
        pthread_mutex_lock(&device->lock);
        stream->touching = false;
        finish(device, item);
        free(item);
    }
    pthread_mutex_unlock(&device->lock);
    sl_status_release(stream->error);
    return NULL;
}

static size_t write_entry(lagging_stream *stream, const lagging_item *item) {
    lagging *device = stream->device;
    if (device->log_count == device->log_capacity) {
        device->log_capacity = 2 * device->log_capacity + 64;
        device->log =
            lagging_must(realloc(device->log, device->log_capacity * sizeof *device->log));
    }
    lagging_entry *entry = &device->log[device->log_count];
    *entry = (lagging_entry){.work = item->work, .stream = (unsigned)(stream - device->streams)};
    (void)snprintf(entry->node, sizeof entry->node, "%s",
                   item->operation ? item->operation->node : "");
    pthread_getname_np(pthread_self(), entry->thread, sizeof entry->thread);
    return device->log_count++;
}

static void append(lagging_stream *stream, const lagging_item *wanted) {
    lagging *device = stream->device;
    lagging_item *item = lagging_must(malloc(sizeof *item));
    *item = *wanted;
    item->entry = device->options.unlogged ? 0 : write_entry(stream, item);
    if (item->event) {
        if (item->event->destroyed || (item->work == LAGGING_WAIT && !item->event->recorded)) {
            lagging_misuse(device, "an event was used after its end, or before it was recorded");
        }
        item->event->recorded += item->work == LAGGING_RECORD;
        item->record = item->event->recorded;
    }
    if (item->work == LAGGING_LAUNCH) {
        sl_status fault = lagging_strike(device, LAGGING_FAULT_KERNEL);
        item->fails |= fault != SL_OK;
        sl_status_release(fault);
    }
    *(stream->first ? &stream->last->next : &stream->first) = item;
    stream->last = item;
    device->counts.queued[item->work]++;
    pthread_cond_signal(&stream->stirred);
    pthread_cond_broadcast(&device->changed);
}

/* `fault` is LAGGING_FAULT_KINDS for a call that cannot be made to fail. */
static sl_status queue(lagging_stream *stream, lagging_fault fault, lagging_item item) {
    lagging *device = stream->device;
    pthread_mutex_lock(&device->lock);
    sl_status status = SL_OK;
    if (stream->dead || !stream->alive) {
        status = sl_status_create(SL_CODE_DEVICE, "the stream is dead");
    } else if (fault != LAGGING_FAULT_KINDS) {
        status = lagging_strike(device, fault);
    }
    if (!status) {
        append(stream, &item);
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}

static sl_status copy(void *context, void *stream, sl_direction direction, void *to,
                      const void *from, size_t bytes) {
    (void)context;
    return queue(
        stream, LAGGING_FAULT_COPY,
        (lagging_item){
            .work = LAGGING_COPY, .direction = direction, .to = to, .from = from, .bytes = bytes});
}

static bool can_take(const sl_operation *operation) {
    bool can = operation->input_count > 0;
    for (size_t i = 0; can && i < (operation->domain[0] ? 1 : operation->input_count); i++) {
        size_t count = count_of(&operation->inputs[i]);
        can = operation->inputs[i].dtype == SL_FLOAT32 &&
              (count == 1 || count == count_of(&operation->outputs[0]));
    }
    return can;
}

static sl_status launch(void *context, void *stream, const sl_operation *operation,
                        void *const *addresses) {
    (void)context;
    if (!can_take(operation) || strcmp(operation->name, "Refuse") == 0) {
        return sl_status_create(SL_CODE_DEVICE, "the launch was refused");
    }
    return queue(stream, LAGGING_FAULT_LAUNCH,
                 (lagging_item){.work = LAGGING_LAUNCH,
                                .fails = strcmp(operation->name, "Break") == 0,
                                .operation = operation,
                                .addresses = addresses});
}

static sl_status notify(void *context, void *stream, void (*reached)(void *, sl_status),
                        void *argument) {
    (void)context;
    return queue(stream, LAGGING_FAULT_KINDS,
                 (lagging_item){.work = LAGGING_NOTICE, .reached = reached, .argument = argument});
}

static sl_status event_record(void *context, void *stream, void *event) {
    (void)context;
    return queue(stream, LAGGING_FAULT_RECORD,
                 (lagging_item){.work = LAGGING_RECORD, .event = event});
}

static sl_status stream_wait(void *context, void *stream, void *event) {
    (void)context;
    return queue(stream, LAGGING_FAULT_WAIT, (lagging_item){.work = LAGGING_WAIT, .event = event});
}

static sl_status event_create(void *context, void **event) {
    lagging *device = context;
    pthread_mutex_lock(&device->lock);
    sl_status status = lagging_strike(device, LAGGING_FAULT_EVENT_CREATE);
    if (!status) {
        lagging_event *made = lagging_must(malloc(sizeof *made));
        *made = (lagging_event){.older = device->events};
        *event = device->events = made;
        device->counts.events++;
        device->counts.events_made++;
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}

static void event_destroy(void *context, void *event) {
    lagging *device = context;
    lagging_event *own = event;
    pthread_mutex_lock(&device->lock);
    if (own->destroyed) {
        lagging_misuse(device, "an event was destroyed twice");
    }
    device->counts.events -= !own->destroyed;
    own->destroyed = true;
    pthread_mutex_unlock(&device->lock);
}

static sl_status stream_create(void *context, void **stream) {
    lagging *device = context;
    pthread_mutex_lock(&device->lock);
    sl_status status = lagging_strike(device, LAGGING_FAULT_STREAM_CREATE);
    if (!status) {
        lagging_stream *made = *stream = &device->streams[device->counts.streams++];
        made->alive = true;
        made->stopping = false;
        if (pthread_create(&made->thread, NULL, serve, made) != 0) {
            abort();
        }
        pthread_setname_np(made->thread, "lagging");
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}

void lagging_stop_stream(lagging_stream *stream) {
    lagging *device = stream->device;
    pthread_mutex_lock(&device->lock);
    if (stream->first && !stream->dead) {
        lagging_misuse(device, "a stream was destroyed before it had drained");
        stream->dead = true;
    }
    stream->alive = false;
    stream->stopping = true;
    device->counts.streams--;
    pthread_cond_signal(&stream->stirred);
    pthread_mutex_unlock(&device->lock);
    pthread_join(stream->thread, NULL);
}

static void stream_destroy(void *context, void *stream) {
    (void)context;
    lagging_stop_stream(stream);
}

void lagging_offer_streams(const lagging *device, sl_device_interface *interface) {
    interface->stream_create = stream_create;
    interface->stream_destroy = stream_destroy;
    interface->copy = copy;
    interface->launch = launch;
    interface->notify = notify;
    if (device->options.events) {
        interface->event_create = event_create;
        interface->event_destroy = event_destroy;
        interface->event_record = event_record;
        interface->stream_wait = stream_wait;
    }
}

/* Sets the flag that lies at `offset` in one stream, or in all. */
static void set_flag(lagging *device, unsigned stream, size_t offset, bool value) {
    pthread_mutex_lock(&device->lock);
    for (unsigned i = 0; i < SL_MAX_STREAMS; i++) {
        lagging_stream *each = &device->streams[i];
        if (stream == i || stream == LAGGING_ALL_STREAMS) {
            while (each->touching) { /* so that the caller knows what it has stopped */
                wait_or_abort(&device->changed, &device->lock, "a stream");
            }
            *(bool *)((char *)each + offset) = value;
        }
    }
    stir_streams(device);
    pthread_mutex_unlock(&device->lock);
}

void lagging_hold(lagging *device, unsigned stream) {
    set_flag(device, stream, offsetof(lagging_stream, held), true);
}

void lagging_let_go(lagging *device, unsigned stream) {
    set_flag(device, stream, offsetof(lagging_stream, held), false);
}

void lagging_delay_notices(lagging *device, unsigned stream, bool delayed) {
    set_flag(device, stream, offsetof(lagging_stream, delays_notices), delayed);
}

void lagging_kill(lagging *device, unsigned stream) {
    set_flag(device, stream, offsetof(lagging_stream, dead), true);
}
