/* S3's settings and credentials, found where the AWS tools find them: in the environment, and then in a profile. No
 * metadata service is ever asked. */
#ifndef TSR_REMOTE_TRANSPORT_AWS_SETTINGS_H
#define TSR_REMOTE_TRANSPORT_AWS_SETTINGS_H

#include "base/arena.h"
#include "remote/transport/aws_keys.h"
#include "remote/transport/transport.h"

typedef struct {
    const char *region, *profile;
    bool profile_is_named;
    tsr_aws_keys environment_keys;
    /* These may be NULL. */
    const char *endpoint, *addressing_style, *ca_bundle;
    const char *config_path, *credentials_path;
} tsr_aws_settings;

tsr_status tsr_aws_settings_read(tsr_aws_settings *settings, tsr_arena *arena, tsr_error *err);

/* Reads the files afresh, and runs any credential_process. Leaves `keys` anonymous if none are configured. */
tsr_status tsr_aws_find_keys(const tsr_aws_settings *settings, const tsr_transport_options *options, tsr_aws_keys *keys,
                             tsr_error *err);

#endif
