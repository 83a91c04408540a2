/* Runs the program that a profile names to get its credentials. */
#ifndef TSR_REMOTE_TRANSPORT_CREDENTIAL_PROCESS_H
#define TSR_REMOTE_TRANSPORT_CREDENTIAL_PROCESS_H

#include "remote/transport/aws_keys.h"
#include "remote/transport/transport.h"

/* Neither the command nor its output is ever shown, and what it writes to stderr is dropped: any may hold a secret. */
tsr_status tsr_run_credential_process(const char *command, const char *profile, const tsr_transport_options *options,
                                      tsr_aws_keys *keys, tsr_error *err);

#endif
