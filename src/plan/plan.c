/* Makes a plan, pass by pass, and tells whether one still holds. */
#include "plan/plan.h"

#include <string.h>

#include "memory/meter.h"
#include "plan/draft.h"

static sl_status run_passes(sl_draft *draft, sl_live *const *live) {
    bool has_devices = draft->planner->replicas != NULL;
    SL_TRY(sl_draft_specialise(draft, live));
    SL_TRY(has_devices ? sl_draft_place(draft) : SL_OK);
    SL_TRY(sl_draft_fuse_groups(draft));
    SL_TRY(sl_draft_widen_halves(draft));
    SL_TRY(sl_draft_take_einsums_apart(draft));
    SL_TRY(sl_draft_fuse_attention(draft));
    SL_TRY(sl_draft_round_twins(draft));
    SL_TRY(sl_draft_split_ranges(draft));
    SL_TRY(sl_draft_fuse_elementwise(draft));
    SL_TRY(sl_draft_lower(draft));
    bool streams = has_devices && sl_draft_supply_ahead(draft);
    SL_TRY(sl_draft_link(draft));
    if (draft->plan->terms.compact) {
        /* The order that suits the host would hold uploaded weights for longer. */
        SL_TRY(streams ? SL_OK : sl_draft_order(draft));
        SL_TRY(sl_draft_fit(draft));
    }
    SL_TRY(sl_draft_assign_offsets(draft));
    SL_TRY(sl_draft_form_chains(draft));
    sl_plan *plan = draft->plan;
    plan->import_count = draft->imports.count;
    return sl_arena_copy(&plan->arena, draft->imports.items,
                         plan->import_count * sizeof *plan->imports, (void *)&plan->imports);
}

static sl_status create(const sl_planner *planner, sl_plan_terms terms, const sl_supply *supplies,
                        size_t first_node, sl_live *const *live, sl_plan **plan) {
    sl_meter meter;
    sl_meter_init(&meter, planner->allocator);
    sl_arena kept = {.allocator = &meter.allocator};
    sl_plan *made = NULL;
    SL_TRY(SL_NEW(&kept, made, 1));
    made->arena = kept;
    made->first_node = first_node;
    made->terms = terms;
    made->reusable = true;
    atomic_init(&made->references, 1);
    sl_link_init(&made->link);

    sl_arena passing = {.allocator = &meter.allocator};
    sl_draft draft = {.planner = planner, .arena = &passing, .plan = made};
    memcpy(draft.supplies, supplies, sizeof draft.supplies);
    sl_status status = run_passes(&draft, live);
    sl_arena_clear(&passing);
    made->arena.allocator = planner->allocator;
    if (status) {
        sl_plan_release(made);
        return status;
    }
    made->bytes = meter.used;
    made->planning_bytes = meter.peak;
    *plan = made;
    return SL_OK;
}

sl_status sl_plan_create(const sl_planner *planner, sl_plan_terms terms, size_t first_node,
                         sl_live *const *live, sl_plan **plan) {
    sl_supply supplies[SL_MAX_DEVICES] = {0};
    for (size_t most_planning = 0;;) {
        sl_plan *made = NULL;
        SL_TRY(create(planner, terms, supplies, first_node, live, &made));
        made->planning_bytes = most_planning = sl_size_max(made->planning_bytes, most_planning);
        if (!sl_supplies_revise(planner, made, supplies)) {
            *plan = made;
            return SL_OK;
        }
        sl_plan_release(made);
    }
}

void sl_plan_release(sl_plan *plan) {
    if (plan && atomic_fetch_sub_explicit(&plan->references, 1, memory_order_acq_rel) == 1) {
        sl_arena_clear(&plan->arena);
    }
}

bool sl_plan_matches(const sl_plan *plan, size_t first_node, sl_live *const *live) {
    bool matches = plan->first_node == first_node;
    for (size_t i = 0; matches && i < plan->import_count; i++) {
        const sl_plan_port *import = &plan->imports[i];
        const sl_live *value = live[import->id];
        matches = value && value->kind == import->kind &&
                  value->tensor.dtype == import->tensor.dtype &&
                  value->in_file == import->in_file &&
                  sl_tensor_same_dims(&value->tensor, &import->tensor) &&
                  (!import->contents ||
                   (value->data && !value->in_file &&
                    memcmp(value->data, import->contents, sl_tensor_bytes(&import->tensor)) == 0));
    }
    for (size_t i = 0; matches && i < plan->fallbacks.count; i++) {
        matches = !live[plan->fallbacks.items[i]];
    }
    return matches;
}
