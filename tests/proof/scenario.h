/* The operations that get interrupted, and what must hold afterwards. */
#ifndef PROOF_SCENARIO_H
#define PROOF_SCENARIO_H

#include "image.h"
#include "model.h"

typedef struct {
    const char *name;
    void (*arrange)(model *state); /* Builds the store, unless NULL. */
    tsr_status (*act)(tsr_store *store, model *state, tsr_error *err);
    void (*confirm)(void); /* Unless NULL, checks that an undisturbed run did what the scenario is there for. */
    bool repairs;          /* The store starts out damaged. */
    bool only_reads;
    bool large; /* Megabytes, so that a second thread writes them. */
} scenario;

extern const scenario scenarios[];
extern const size_t scenario_count;

/* A scenario, with the states that it goes between. */
typedef struct {
    const scenario *scenario;
    image files;
    model before, after;
} rehearsal;

/* Arranges the scenario and runs it undisturbed. The result lasts until the next call. */
const rehearsal *rehearse(const scenario *chosen);

/* Puts the files back as they were arranged. */
void reset(const rehearsal *play);

/* Opens the store, acts, and releases everything. */
tsr_status perform(const rehearsal *play, tsr_error *err);

typedef enum { OLD = 1, NEW = 2, OLD_OR_NEW = OLD | NEW } outcome;

/* Requires that the store is wholly in an allowed state, that the operation can be finished from there, and that gc
 * then leaves no debris. Returns the state that it found. */
outcome require_recovery(const rehearsal *play, outcome allowed);

/* Runs `test` as one cmocka test for each scenario, which it gets as its state. */
int run_for_scenarios(const char *promise, CMUnitTestFunction test, bool with_readers);
#define RUN_FOR_SCENARIOS(test, with_readers) run_for_scenarios(#test, test, with_readers)

#endif
