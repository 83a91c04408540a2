/* Sets up and tears down a proof, and includes the helpers that it sets up. */
#ifndef PROOF_HARNESS_H
#define PROOF_HARNESS_H

#include "children.h"
#include "scratch.h"
#include "seeded.h"
#include "stores.h"
#include "trial.h"

/* Seeds the random numbers, the store's file ids among them, from TSRDB_SEED; makes scratch(); and arms a watchdog. */
int proof_setup(void **state);
int proof_teardown(void **state);
#define PROOF(test) cmocka_unit_test_setup_teardown(test, proof_setup, proof_teardown)

/* `thorough` under TSRDB_PROOF=long, and otherwise `quick`. */
unsigned scaled(unsigned quick, unsigned thorough);

#endif
