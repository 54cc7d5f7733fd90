/* The two built-in executors. They use only what sluice/executor.h offers to anyone. */
#include "net/net.h"

static void launch_roots(void *context, sl_net *net) {
    (void)context;
    uint32_t chain_count = sl_net_chain_count(net);
    for (uint32_t chain = 0; chain < chain_count; chain++) {
        uint32_t parent_count = 0;
        sl_net_parents(net, chain, &parent_count);
        if (parent_count == 0) {
            sl_net_launch(net, chain);
        }
    }
}

/* Each edge is counted off exactly once: when its parent is scheduled, or else when it has ended.
 */
static void release_children(sl_net *net, uint32_t chain, bool early) {
    uint32_t count = 0;
    const uint32_t *children = sl_net_children(net, chain, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (sl_net_can_start_early(net, chain, children[i]) == early &&
            sl_net_arrive(net, children[i])) {
            sl_net_launch(net, children[i]);
        }
    }
}

static void release_early_children(void *context, sl_net *net, uint32_t chain) {
    (void)context;
    release_children(net, chain, true);
}

static void release_other_children(void *context, sl_net *net, uint32_t chain) {
    (void)context;
    release_children(net, chain, false);
}

const sl_executor sl_executor_async = {
    .size = sizeof(sl_executor),
    .name = "async",
    .start = launch_roots,
    .scheduled = release_early_children,
    .ended = release_other_children,
};

static void launch_first(void *context, sl_net *net) {
    (void)context;
    sl_net_launch(net, 0);
}

static void launch_next(void *context, sl_net *net, uint32_t chain) {
    (void)context;
    if (chain + 1 < sl_net_chain_count(net)) {
        sl_net_launch(net, chain + 1);
    }
}

const sl_executor sl_executor_serial = {
    .size = sizeof(sl_executor),
    .name = "serial",
    .start = launch_first,
    .ended = launch_next,
};
