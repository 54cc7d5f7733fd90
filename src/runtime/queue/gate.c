/* A line in order of arrival, and counts of who has come and gone. */
#include "runtime/queue/gate.h"

static sl_ticket *ticket_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_ticket, link);
}

static bool is_open(const sl_gate *gate) {
    return !gate->keeper && sl_link_is_alone(&gate->line);
}

void sl_gate_init(sl_gate *gate, void (*opened)(sl_gate *gate)) {
    *gate = (sl_gate){.opened = opened};
    sl_link_init(&gate->line);
}

void sl_ticket_init(sl_ticket *ticket, void (*wake)(sl_ticket *ticket)) {
    *ticket = (sl_ticket){.wake = wake};
    sl_link_init(&ticket->link);
}

bool sl_gate_may_enter(const sl_gate *gate, const sl_ticket *ticket) {
    bool is_next = sl_link_is_alone(&gate->line) || gate->line.next == &ticket->link;
    bool is_hopeful = !ticket->has_stepped_back || ticket->departures_seen != gate->departures;
    return is_next && (gate->inside == 0 || (is_hopeful && !gate->keeper && !ticket->wants_all));
}

/* After any change that may let somebody in. */
static void call_next(sl_gate *gate, bool was_open) {
    if (is_open(gate)) {
        if (!was_open) {
            gate->opened(gate);
        }
    } else if (!sl_link_is_alone(&gate->line)) {
        sl_ticket *first = ticket_of(gate->line.next);
        if (!first->is_inside && sl_gate_may_enter(gate, first)) {
            first->wake(first);
        }
    }
}

static void give_number(sl_gate *gate, sl_ticket *ticket) {
    ticket->number = ticket->number ? ticket->number : ++gate->arrivals;
}

void sl_gate_enter(sl_gate *gate, sl_ticket *ticket) {
    give_number(gate, ticket);
    gate->entries++;
    ticket->entry = gate->inside++ == 0 ? gate->entries : 0;
    ticket->departures_seen = gate->departures;
    ticket->is_inside = true;
    gate->keeper = ticket->wants_all ? ticket : gate->keeper;
    if (!ticket->has_stepped_back) { /* it was in line, if at all, only for the sake of others */
        sl_gate_pass(gate, ticket);
    }
}

void sl_gate_join_line(sl_gate *gate, sl_ticket *ticket) {
    give_number(gate, ticket);
    sl_link_remove(&ticket->link);
    sl_link *place = &gate->line;
    while (place->previous != &gate->line && ticket->number < ticket_of(place->previous)->number) {
        place = place->previous;
    }
    sl_link_insert_before(place, &ticket->link);
}

bool sl_gate_has_been_alone(const sl_gate *gate, const sl_ticket *ticket) {
    return ticket->entry == gate->entries;
}

bool sl_gate_keep(sl_gate *gate, sl_ticket *ticket) {
    ticket->wants_all = true;
    gate->keeper = gate->inside == 1 ? ticket : gate->keeper;
    return gate->keeper == ticket;
}

static void go_out(sl_gate *gate, sl_ticket *ticket) {
    gate->inside -= ticket->is_inside;
    gate->departures += ticket->is_inside;
    gate->keeper = gate->keeper == ticket ? NULL : gate->keeper;
    ticket->is_inside = false;
}

void sl_gate_step_back(sl_gate *gate, sl_ticket *ticket) {
    go_out(gate, ticket);
    ticket->departures_seen++; /* its own frees nothing for it */
    ticket->has_stepped_back = true;
    sl_gate_join_line(gate, ticket);
    call_next(gate, false);
}

void sl_gate_pass(sl_gate *gate, sl_ticket *ticket) {
    bool was_open = is_open(gate);
    sl_link_remove(&ticket->link);
    call_next(gate, was_open);
}

void sl_gate_widen(sl_gate *gate) {
    gate->departures++;
    call_next(gate, true);
}

void sl_gate_leave(sl_gate *gate, sl_ticket *ticket) {
    bool was_open = is_open(gate);
    go_out(gate, ticket);
    sl_link_remove(&ticket->link);
    call_next(gate, was_open);
}
