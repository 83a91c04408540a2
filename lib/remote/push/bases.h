/* The versions that a store last pushed. A trainer that overwrites or prunes its checkpoints deletes the bytes that the
 * remote has, and the next delta needs them. So each push keeps its version, as hard links, until the next one. */
#ifndef TSR_REMOTE_PUSH_BASES_H
#define TSR_REMOTE_PUSH_BASES_H

#include "os/directory.h"
#include "remote/holdings.h"

/* The four words of a base's name. */
typedef struct {
    uint64_t url, series, destination, contents;
} tsr_base_label;

/* Nothing here can fail: without a base, a push is only larger. */
typedef struct {
    tsr_path folder;
    tsr_base_label ours;
    bool made;
} tsr_bases;

void tsr_bases_open(tsr_bases *bases, tsr_snapshot *snap, const char *url, const char *to, uint64_t contents);

/* Keeps the snapshot. That must come first, before a commit can delete its files. */
void tsr_bases_keep(tsr_bases *bases, tsr_snapshot *snap);

/* Adds the bases that may be earlier versions of ours. */
void tsr_bases_hold(const tsr_bases *bases, tsr_holdings *holdings);

/* After a failed push. */
void tsr_bases_take_back(const tsr_bases *bases);

typedef enum { TSR_OLD_DESTINATION, TSR_NEW_DESTINATION, TSR_NEW_REMOTE } tsr_novelty;

/* After a successful one, deletes the earlier base of its destination. A new destination is taken for the next of
 * numbered steps, and so supersedes the bases of its whole series. A new remote may be one for each step, so of that
 * series' other versions, kept for other remotes, it leaves only the latest. */
void tsr_bases_supersede(const tsr_bases *bases, tsr_novelty novelty);

#endif
