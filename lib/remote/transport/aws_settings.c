#include "remote/transport/aws_settings.h"

#include "remote/transport/aws_file.h"
#include "remote/transport/credential_process.h"
#include "remote/transport/environment.h"

/* `all` has what both files say, and `own` only what the credentials file does. */
typedef struct {
    tsr_table all, own, services;
} profile;

static tsr_status read_profile(const tsr_aws_settings *settings, profile *p, tsr_error *err) {
    const char *name = settings->profile;
    if (strcmp(name, "default") == 0)
        TSR_TRY(tsr_aws_read_section(settings->config_path, NULL, name, &p->all, err));
    TSR_TRY(tsr_aws_read_section(settings->config_path, "profile", name, &p->all, err));
    TSR_TRY(tsr_aws_read_section(settings->credentials_path, NULL, name, &p->own, err));
    TSR_TRY(tsr_table_add_all(&p->all, &p->own, err));
    /* Going on would lose its endpoint, and send the data to AWS. */
    if (p->all.count == 0 && settings->profile_is_named && !(settings->environment_keys.id[0] && settings->endpoint))
        return TSR_FAIL(err, TSR_ERR_REFUSED, "the AWS profile '%s' is in neither %s nor %s", name,
                        tsr_either(settings->config_path, "~/.aws/config"),
                        tsr_either(settings->credentials_path, "~/.aws/credentials"));
    const char *services = tsr_aws_setting(&p->all, "services");
    return services ? tsr_aws_read_section(settings->config_path, "services", services, &p->services, err) : TSR_OK;
}

static void free_profile(profile *p) {
    tsr_table_clear(&p->all);
    tsr_table_clear(&p->own);
    tsr_table_clear(&p->services);
}

/* ---- Settings */

static tsr_status keep_path(tsr_arena *arena, const char *path, const char **out, tsr_error *err) {
    const char *home = tsr_variable("HOME");
    if (!path || strncmp(path, "~/", 2) != 0)
        return tsr_keep_text(arena, path, out, err);
    *out = home ? tsr_arena_printf(arena, "%s%s", home, path + 1) : NULL;
    return *out || !home ? TSR_OK : tsr_out_of_memory(err);
}

static tsr_status read_environment(tsr_aws_settings *s, tsr_arena *arena, tsr_error *err) {
    const char *name = tsr_either(tsr_variable("AWS_PROFILE"), tsr_variable("AWS_DEFAULT_PROFILE"));
    const char *endpoint = tsr_either(tsr_variable("AWS_ENDPOINT_URL_S3"), tsr_variable("AWS_ENDPOINT_URL"));
    const char *config = tsr_either(tsr_variable("AWS_CONFIG_FILE"), "~/.aws/config");
    const char *credentials = tsr_either(tsr_variable("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials");
    s->profile_is_named = name && strcmp(name, "default") != 0;
    TSR_TRY(tsr_keep_text(arena, tsr_either(name, "default"), &s->profile, err));
    TSR_TRY(tsr_keep_text(arena, endpoint, &s->endpoint, err));
    TSR_TRY(keep_path(arena, config, &s->config_path, err));
    TSR_TRY(keep_path(arena, credentials, &s->credentials_path, err));
    return tsr_aws_keys_set(&s->environment_keys, tsr_variable("AWS_ACCESS_KEY_ID"),
                            tsr_variable("AWS_SECRET_ACCESS_KEY"), tsr_variable("AWS_SESSION_TOKEN"),
                            "the environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN)", err);
}

static tsr_status complete_from_profile(tsr_aws_settings *s, const profile *p, tsr_arena *arena, tsr_error *err) {
    const char *region = tsr_either(tsr_variable("AWS_REGION"), tsr_variable("AWS_DEFAULT_REGION"));
    const char *endpoint =
        tsr_either(tsr_aws_setting(&p->services, "s3.endpoint_url"), tsr_aws_setting(&p->all, "s3.endpoint_url"));
    const char *ca_bundle = tsr_either(tsr_variable("AWS_CA_BUNDLE"), tsr_aws_setting(&p->all, "ca_bundle"));
    region = tsr_either(region, tsr_aws_setting(&p->all, "region"));
    endpoint = tsr_either(endpoint, tsr_aws_setting(&p->all, "endpoint_url"));
    TSR_TRY(tsr_keep_text(arena, tsr_either(region, "us-east-1"), &s->region, err));
    TSR_TRY(tsr_keep_text(arena, tsr_either(s->endpoint, endpoint), &s->endpoint, err));
    TSR_TRY(tsr_keep_text(arena, tsr_aws_setting(&p->all, "s3.addressing_style"), &s->addressing_style, err));
    return keep_path(arena, ca_bundle, &s->ca_bundle, err);
}

tsr_status tsr_aws_settings_read(tsr_aws_settings *settings, tsr_arena *arena, tsr_error *err) {
    profile p = {0};
    TSR_TRY(read_environment(settings, arena, err));
    tsr_status status = read_profile(settings, &p, err);
    if (status == TSR_OK)
        status = complete_from_profile(settings, &p, arena, err);
    free_profile(&p);
    return status;
}

/* ---- Credentials */

static bool has_keys(const tsr_table *settings) {
    return tsr_aws_setting(settings, "aws_access_key_id") || tsr_aws_setting(settings, "aws_secret_access_key");
}

/* Ways to log in that take requests to other services. */
static const char *unsupported_login(const tsr_table *settings) {
    static const char *const keys[] = {"role_arn", "sso_session", "sso_start_url", "login_session"};
    for (size_t i = 0; i < TSR_COUNT_OF(keys); i++)
        if (tsr_aws_setting(settings, keys[i]))
            return keys[i];
    return NULL;
}

static tsr_status keys_of_profile(const char *name, const profile *p, const tsr_transport_options *options,
                                  tsr_aws_keys *keys, tsr_error *err) {
    const char *command = tsr_aws_setting(&p->all, "credential_process"), *login = unsupported_login(&p->all);
    /* With a source_profile, any keys are only the means to assume the role, and have other rights than it. */
    if (login && (tsr_aws_setting(&p->all, "source_profile") || !(command || has_keys(&p->all))))
        return TSR_FAIL(err, TSR_ERR_REFUSED,
                        "the AWS profile '%s' logs in with %s, which tsrdb does not do. Use another profile that has "
                        "credential_process = aws configure export-credentials --profile %s",
                        name, login, name);
    if (command && !has_keys(&p->own))
        return tsr_run_credential_process(command, name, options, keys, err);
    const tsr_table *from =
        has_keys(&p->own) ? &p->own : &p->all; /* One file's token does not go with another's key. */
    char source[300];
    (void)snprintf(source, sizeof source, "the AWS profile '%.200s'", name);
    return tsr_aws_keys_set(keys, tsr_aws_setting(from, "aws_access_key_id"),
                            tsr_aws_setting(from, "aws_secret_access_key"), tsr_aws_setting(from, "aws_session_token"),
                            source, err);
}

tsr_status tsr_aws_find_keys(const tsr_aws_settings *settings, const tsr_transport_options *options, tsr_aws_keys *keys,
                             tsr_error *err) {
    if (settings->environment_keys.id[0]) {
        *keys = settings->environment_keys;
        return TSR_OK;
    }
    profile p = {0};
    tsr_status status = read_profile(settings, &p, err);
    if (status == TSR_OK)
        status = keys_of_profile(settings->profile, &p, options, keys, err);
    free_profile(&p);
    return status;
}
