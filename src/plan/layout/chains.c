/* Groups steps into chains, so that the scheduler counts parents only where the graph branches. */
#include "plan/layout/joins.h"

/* About 20 microseconds of work: below this, a second thread costs more than it saves. */
#define LEAST_COST_TO_BRANCH 2e6

typedef struct facts {
    uint32_t child_count;
    uint32_t seen_by; /* 1 + the last step that had it as a parent */
    uint32_t chain;
} facts;

static bool is_too_small_to_branch(const sl_draft *draft) {
    double cost = 0;
    for (size_t i = 0; i < draft->steps.count; i++) {
        if (draft->steps.items[i].step.kind != SL_STEP_COMPUTE) {
            return false; /* we cannot know what others' steps cost */
        }
        cost += draft->steps.items[i].cost;
    }
    return cost < LEAST_COST_TO_BRANCH;
}

static sl_status put_in_line(sl_draft *draft) {
    for (uint32_t i = 1; i < draft->steps.count; i++) {
        uint32_t previous = i - 1;
        draft->steps.items[i].parents.count = 0;
        SL_TRY(SL_APPEND(draft->arena, &draft->steps.items[i].parents, &previous));
    }
    return SL_OK;
}

/* Has each launch on such a device follow the last, which implies its edges from all the others.
 * They then make one chain, with one notice, until something else has to be waited for. */
static sl_status put_launches_in_line(sl_draft *draft) {
    uint32_t after_last[SL_MAX_DEVICES] = {0};
    sl_draft_step *steps = draft->steps.items;
    for (uint32_t i = 0; i < draft->steps.count; i++) {
        uint32_t device = steps[i].device;
        if (steps[i].step.kind != SL_STEP_LAUNCH || !sl_draft_is_in_line(draft, device)) {
            continue;
        }
        sl_indices *parents = &steps[i].parents;
        size_t kept = 0;
        for (size_t k = 0; k < parents->count; k++) {
            const sl_draft_step *parent = &steps[parents->items[k]];
            if (parent->step.kind != SL_STEP_LAUNCH || parent->device != device) {
                parents->items[kept++] = parents->items[k];
            }
        }
        parents->count = kept;
        uint32_t last = after_last[device] - 1;
        SL_TRY(after_last[device] ? SL_APPEND(draft->arena, parents, &last) : SL_OK);
        after_last[device] = i + 1;
    }
    return SL_OK;
}

/* Drops repeated edges, and those that pass a join, which the path through it implies. */
static sl_status prune_edges(sl_draft *draft, facts *steps) {
    uint32_t *next_join = NULL;
    SL_TRY(sl_find_joins(draft, UINT32_MAX, &next_join));
    for (uint32_t child = 0; child < draft->steps.count; child++) {
        sl_indices *parents = &draft->steps.items[child].parents;
        size_t kept = 0;
        for (size_t i = 0; i < parents->count; i++) {
            uint32_t parent = parents->items[i];
            if (steps[parent].seen_by != child + 1 && next_join[parent + 1] >= child) {
                steps[parent].seen_by = child + 1;
                steps[parent].child_count++;
                parents->items[kept++] = parent;
            }
        }
        parents->count = kept;
    }
    return SL_OK;
}

static bool continues_parent(const sl_draft *draft, const facts *steps, uint32_t index) {
    const sl_draft_step *step = &draft->steps.items[index];
    if (step->parents.count != 1 || steps[step->parents.items[0]].child_count != 1) {
        return false;
    }
    const sl_draft_step *parent = &draft->steps.items[step->parents.items[0]];
    return parent->device == step->device && parent->step.kind != SL_STEP_ASYNC &&
           parent->supplies == step->supplies; /* so that it can have a stream of its own */
}

static sl_status number_chains(sl_draft *draft, facts *steps) {
    sl_plan *plan = draft->plan;
    for (uint32_t i = 0; i < draft->steps.count; i++) {
        const sl_draft_step *step = &draft->steps.items[i];
        steps[i].chain = continues_parent(draft, steps, i) ? steps[step->parents.items[0]].chain
                                                           : (uint32_t)plan->chain_count++;
        plan->operand_count += step->operand_count;
        for (size_t k = 0; k < step->member_count; k++) {
            plan->operand_count += step->members[k].operand_count;
        }
        plan->ends_later |= step->device != 0 || step->step.kind == SL_STEP_ASYNC;
    }
    plan->step_count = draft->steps.count;
    if (plan->operand_count > UINT32_MAX) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the graph has more than 2^32 operands");
    }
    return SL_NEW(&plan->arena, plan->chains, plan->chain_count);
}

/* Counts each chain's steps and edges, then hands out room for them and sets the counts to zero. */
static sl_status make_room(sl_draft *draft, const facts *steps) {
    sl_plan *plan = draft->plan;
    size_t edge_count = 0;
    for (uint32_t i = 0; i < draft->steps.count; i++) {
        sl_chain *chain = &plan->chains[steps[i].chain];
        if (chain->step_count++ == 0) {
            chain->device = draft->steps.items[i].device;
            chain->parent_count = (uint32_t)draft->steps.items[i].parents.count;
            edge_count += chain->parent_count;
        }
        chain->child_count = steps[i].child_count; /* its last step's */
    }
    uint32_t *parents = NULL;
    uint32_t *children = NULL;
    SL_TRY(SL_NEW(&plan->arena, parents, edge_count));
    SL_TRY(SL_NEW(&plan->arena, children, edge_count));
    uint32_t first_step = 0;
    for (sl_chain *chain = plan->chains; chain < plan->chains + plan->chain_count; chain++) {
        sl_chain counted = *chain;
        *chain = (sl_chain){.first_step = first_step,
                            .parents = parents,
                            .children = children,
                            .device = counted.device};
        first_step += counted.step_count;
        parents += counted.parent_count;
        children += counted.child_count;
    }
    SL_TRY(SL_NEW(&plan->arena, plan->steps, plan->step_count + plan->member_count));
    return SL_NEW(&plan->arena, plan->operands, plan->operand_count);
}

static sl_status fill_chains(sl_draft *draft, const facts *steps) {
    sl_plan *plan = draft->plan;
    for (uint32_t i = 0; i < draft->steps.count; i++) {
        sl_draft_step *step = &draft->steps.items[i];
        sl_chain *chain = &plan->chains[steps[i].chain];
        for (size_t k = 0; chain->step_count == 0 && k < step->parents.count; k++) {
            uint32_t parent = steps[step->parents.items[k]].chain;
            chain->parents[chain->parent_count++] = parent;
            plan->chains[parent].children[plan->chains[parent].child_count++] = steps[i].chain;
        }
        SL_TRY(sl_draft_bind_step(draft, step));
        plan->steps[chain->first_step + chain->step_count++] = step->step;
    }
    return SL_OK;
}

sl_status sl_draft_form_chains(sl_draft *draft) {
    facts *steps = NULL;
    SL_TRY(SL_NEW(draft->arena, steps, draft->steps.count));
    if (is_too_small_to_branch(draft)) {
        SL_TRY(put_in_line(draft));
    }
    SL_TRY(draft->planner->replicas ? put_launches_in_line(draft) : SL_OK);
    SL_TRY(prune_edges(draft, steps));
    SL_TRY(number_chains(draft, steps));
    SL_TRY(make_room(draft, steps));
    return fill_chains(draft, steps);
}
