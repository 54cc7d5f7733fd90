/* Several devices take consecutive nodes, so that few values pass between them. */
#include "runtime/model/lineup.h"

#include <string.h>

#include "plan/launch.h"

enum {
    MOST_ENTRIES = 64
};

typedef struct entry {
    const char *prefix; /* NULL if it shares the nodes that no prefix takes */
    size_t prefix_length;
    uint32_t device;
    bool has_matched;
} entry;

typedef struct entries {
    entry items[MOST_ENTRIES];
    size_t count;
} entries;

const char *sl_lineup_or_default(const sl_runtime *runtime, const char *lineup) {
    return lineup && lineup[0] ? lineup : runtime->lineup ? runtime->lineup : "cpu";
}

static sl_status parse_entry(sl_runtime *runtime, const char *text, size_t length, entry *parsed) {
    const char *equals = memrchr(text, '=', length);
    const char *start = equals ? equals + 1 : text;
    size_t name_length = length - (size_t)(start - text);
    char name[sizeof runtime->cpu.place.device.name] = "";
    if (name_length == 0 || name_length >= sizeof name) {
        return sl_fail(SL_CODE_ARGUMENT, "no device is named \"%.*s\"", (int)name_length, start);
    }
    memcpy(name, start, name_length);
    *parsed = (entry){.prefix = equals ? text : NULL,
                      .prefix_length = equals ? (size_t)(equals - text) : 0};
    return sl_runtime_reach_device(runtime, name, &parsed->device);
}

static sl_status parse(sl_runtime *runtime, const char *lineup, entries *list) {
    list->count = 0;
    for (const char *text = lineup;; text++) {
        if (list->count == MOST_ENTRIES) {
            return sl_fail(SL_CODE_ARGUMENT, "a list of devices has at most %d entries",
                           MOST_ENTRIES);
        }
        size_t length = strcspn(text, ",");
        SL_TRY(parse_entry(runtime, text, length, &list->items[list->count++]));
        text += length;
        if (!*text) {
            return SL_OK;
        }
    }
}

sl_status sl_lineup_open(sl_runtime *runtime, const char *lineup, uint32_t *first) {
    entries list;
    SL_TRY(parse(runtime, lineup, &list));
    *first = 0;
    for (size_t i = list.count; i-- > 0;) {
        *first = list.items[i].prefix ? *first : list.items[i].device;
    }
    return SL_OK;
}

static entry *longest_match(entries *list, const sl_node *node) {
    entry *best = NULL;
    for (entry *each = list->items; each < list->items + list->count; each++) {
        if (each->prefix && strncmp(node->name, each->prefix, each->prefix_length) == 0) {
            each->has_matched = true;
            best = best && best->prefix_length >= each->prefix_length ? best : each;
        }
    }
    return best;
}

/* Its constants' bytes, and one more so that a graph without any is shared out by count. */
static double weight_of(const sl_graph *graph, const sl_node *node) {
    double bytes = 1;
    for (size_t i = 0; i < node->input_count; i++) {
        const sl_constant *constant =
            node->inputs[i] == SL_NO_ID ? NULL : graph->symbols.items[node->inputs[i]].constant;
        bytes += constant ? (double)sl_tensor_bytes(&constant->tensor) : 0;
    }
    return bytes;
}

static double memory_of(sl_runtime *runtime, const entry *sharer) {
    sl_memory_info info = {0};
    sl_status_release(sl_runtime_device_memory(runtime, sharer->device, &info));
    return sharer->prefix ? 0 : (double)info.total;
}

/* Sets the share of the weights, from 0 to 1, at which each entry's nodes end. */
static void share_out(sl_runtime *runtime, const entries *list, double *ends) {
    double total = 0;
    for (size_t i = 0; i < list->count; i++) {
        ends[i] = total += memory_of(runtime, &list->items[i]);
    }
    for (size_t i = 0; total > 0 && i < list->count; i++) {
        ends[i] /= total;
    }
}

/* A node that was built for a device must run there. Any other goes to its device if it can. */
static sl_status assign(sl_runtime *runtime, sl_node *node, uint32_t wanted) {
    uint32_t index = node->placed ? node->device : wanted;
    if (index == 0 || node->op->view || (node->op->traits & SL_OP_CONTROL)) {
        return SL_OK;
    }
    sl_device *device = &runtime->places[index]->device;
    SL_TRY(sl_device_check(device));
    if (sl_device_may_run(device, node)) {
        node->device = index;
    } else if (node->placed) {
        return sl_node_blame(
            node, sl_fail(SL_CODE_UNSUPPORTED, "device \"%s\" cannot run it", device->name));
    }
    return SL_OK;
}

static sl_status check_matches(const entries *list) {
    for (const entry *each = list->items; each < list->items + list->count; each++) {
        if (each->prefix && !each->has_matched) {
            return sl_fail(SL_CODE_ARGUMENT, "no node's name starts with \"%.*s\"",
                           (int)each->prefix_length, each->prefix);
        }
    }
    return SL_OK;
}

static sl_status assign_by_list(sl_runtime *runtime, const char *lineup, sl_graph *graph) {
    entries list;
    double ends[MOST_ENTRIES];
    SL_TRY(parse(runtime, lineup, &list));
    share_out(runtime, &list, ends);
    double total = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        total += longest_match(&list, node) ? 0 : weight_of(graph, node);
    }
    SL_TRY(check_matches(&list));
    double before = 0;
    for (size_t i = 0, sharer = 0; i < graph->nodes.count; i++) {
        sl_node *node = graph->nodes.items[i];
        const entry *chosen = longest_match(&list, node);
        if (!chosen) {
            double weight = weight_of(graph, node);
            while (sharer < list.count && ends[sharer] * total < before + weight / 2) {
                sharer++;
            }
            chosen = sharer < list.count ? &list.items[sharer] : NULL;
            before += weight;
        }
        SL_TRY(assign(runtime, node, chosen ? chosen->device : 0));
    }
    return SL_OK;
}

sl_status sl_lineup_assign(sl_runtime *runtime, const char *lineup, sl_graph *graph, bool *any) {
    bool is_cpu = strcmp(lineup, "cpu") == 0;
    SL_TRY(is_cpu ? SL_OK : assign_by_list(runtime, lineup, graph));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        sl_node *node = graph->nodes.items[i];
        SL_TRY(is_cpu && node->placed ? assign(runtime, node, 0) : SL_OK);
        *any = *any || node->device != 0;
    }
    return SL_OK;
}
