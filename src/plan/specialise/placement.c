/* Decides which stages run on the device that their node asks for, now that shapes are known. */
#include "ops/call.h"
#include "plan/draft.h"

#define NO_STAGE UINT32_MAX

/* Stages on one device that hand values to each other make an island. Its root has the flags. */
typedef struct member {
    uint32_t origin;    /* the stage that computes its result: itself, unless it is a view */
    uint32_t leader;    /* on the way to the root */
    bool is_fed, feeds; /* by the CPU; the CPU */
    bool stays;
} member;

/* Where weights have to stream, a table is better read by rows than sent whole in every run. */
static bool looks_up_in_file(const sl_stage *stage) {
    for (size_t i = 0; i < stage->call.input_count; i++) {
        const sl_block *block = stage->inputs[i] ? stage->inputs[i]->block : NULL;
        if (block && block->kind == SL_BLOCK_WEIGHT &&
            sl_call_layout(&stage->call, i) == SL_LAYOUT_STORED) {
            return true;
        }
    }
    return false;
}

static sl_status offer(sl_draft *draft, sl_stage *stage) {
    const sl_node *node = stage->node;
    if (!node->placed && sl_draft_streams_to(draft, node->device) && looks_up_in_file(stage)) {
        return SL_OK;
    }
    sl_device *device = sl_draft_device(draft, node->device);
    sl_arena trial = {.allocator = draft->arena->allocator};
    sl_status status = sl_launch_prepare(device, node, &stage->call, &trial, &stage->trial);
    stage->device = stage->trial.operation ? node->device : 0;
    stage->trial.operation = NULL;
    sl_arena_clear(&trial);
    if (!status && !stage->device && node->placed) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "device \"%s\" cannot run it with these types, shapes and attributes",
                       device->name);
    }
    return status;
}

static member *root_of(member *members, uint32_t index) {
    while (members[index].leader != index) {
        index = members[index].leader = members[members[index].leader].leader;
    }
    return &members[index];
}

static uint32_t origin_of(const member *members, const sl_item *item) {
    return item && item->producer ? members[item->producer->position].origin : NO_STAGE;
}

static void connect(const sl_draft *draft, member *members, uint32_t from, uint32_t to) {
    uint32_t source = draft->stages.items[from]->device;
    uint32_t target = draft->stages.items[to]->device;
    member *before = root_of(members, from);
    member *after = root_of(members, to);
    if (source == target) {
        before->leader = after->leader;
        after->is_fed |= before->is_fed;
        after->feeds |= before->feeds;
        after->stays |= before->stays;
    } else {
        before->feeds |= target == 0;
        after->is_fed |= source == 0;
    }
}

/* An island between two parts of the CPU's is worth its copies only if it has a product in it. */
static sl_status sink_islands(sl_draft *draft) {
    member *members = NULL;
    SL_TRY(SL_NEW(draft->arena, members, draft->stages.count));
    for (uint32_t i = 0; i < draft->stages.count; i++) {
        const sl_stage *stage = draft->stages.items[i];
        const sl_op *op = stage->call.op;
        members[i] =
            (member){.origin = op->view ? origin_of(members, stage->inputs[0]) : i,
                     .leader = i,
                     .stays = stage->node->placed || op->traits & (SL_OP_FINISHES | SL_OP_OPAQUE)};
        for (size_t k = 0; !op->view && k < stage->call.input_count; k++) {
            uint32_t from = origin_of(members, stage->inputs[k]);
            if (from != NO_STAGE) {
                connect(draft, members, from, i);
            }
        }
    }
    for (uint32_t i = 0; i < draft->stages.count; i++) {
        const member *island = root_of(members, i);
        if (island->is_fed && island->feeds && !island->stays) {
            draft->stages.items[i]->device = 0;
        }
    }
    return SL_OK;
}

static sl_status add_to_stretches(sl_draft *draft, const sl_stage *stage) {
    sl_plan *plan = draft->plan;
    const sl_node *node = stage->node;
    size_t count = plan->stretches.count;
    if (count == 0 || plan->stretches.items[count - 1].device != stage->device) {
        sl_stretch first = {.device = stage->device,
                            .device_name = sl_draft_device(draft, stage->device)->name,
                            .first_node = node->name,
                            .first_type = node->type};
        SL_TRY(SL_APPEND(&plan->arena, &plan->stretches, &first));
    }
    sl_stretch *last = &plan->stretches.items[plan->stretches.count - 1];
    last->node_count++;
    last->last_node = node->name;
    return SL_OK;
}

sl_status sl_draft_place(sl_draft *draft) {
    for (size_t i = 0; i < draft->stages.count; i++) {
        sl_stage *stage = draft->stages.items[i];
        if (stage->node->device != 0 && !stage->call.op->view) {
            SL_TRY(sl_node_blame(stage->node, offer(draft, stage)));
        }
    }
    SL_TRY(sink_islands(draft));
    for (size_t i = 0; i < draft->stages.count; i++) {
        sl_stage *stage = draft->stages.items[i];
        if (stage->device != 0) {
            stage->joinable =
                stage->fusable && sl_draft_device(draft, stage->device)->backend.runs_programs;
            stage->fusable = false;
        }
        SL_TRY(stage->call.op->view ? SL_OK : add_to_stretches(draft, stage));
    }
    return SL_OK;
}
