/* How long histories may grow. Each delta spares the pusher and its followers a whole copy, and costs every new host
 * its bytes. So segments get new whole copies, their anchors, before a new host would download much more than the raw
 * bytes: a few with each push, as long as that stays small, and all at once if those do not keep up. */
#ifndef TSR_REMOTE_PUSH_ANCHORS_H
#define TSR_REMOTE_PUSH_ANCHORS_H

#include "remote/push/cargo.h"

/* Below this, a delta's record outweighs what it saves. */
enum { TSR_LEAST_FOR_DELTA = 512 };

/* Whether to add a delta to a history, given what it and a whole copy would take. */
bool tsr_delta_pays(const tsr_history *history, uint64_t delta, uint64_t whole);

/* Whether they are needed all at once. */
bool tsr_inventory_needs_anchors(const tsr_inventory *inventory);

/* Picks segments of a cargo's inventory: the few that may go `beside` the changes that were just sent, or all that need
 * it if that is NULL. Their histories are shortened, and lack the anchors until the parcels have been sent. */
tsr_status tsr_plan_anchors(tsr_inventory *inventory, const tsr_cargo *cargo, const tsr_parcels *beside,
                            tsr_parcels *out, tsr_error *err);

/* What a pull into an empty store downloads. */
uint64_t tsr_inventory_cold_cost(const tsr_inventory *inventory);

#endif
