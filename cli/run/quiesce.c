#include "run/quiesce.h"

vrl_hindrance quiesce_job(client_list *clients, bool must_be_idle)
{
    control_message order = {.kind = CONTROL_SHUT,
                             .worked_ns = must_be_idle ? clients->worked_ns : 0};
    return clients_order(clients, order, CLIENT_PATIENCE_NS);
}
