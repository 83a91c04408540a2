/* What a user may write: an AWS file, the output of a credential_process, or a URL. Nothing is run or contacted. */
#include "remote/transport/aws_file.h"
#include "remote/transport/s3_address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_file(char *text, size_t size) {
    tsr_table settings = {0};
    tsr_aws_keys keys;
    FILE *file = fmemopen(text, size, "r");
    if (tsr_aws_parse_section(file, "config", "profile", "a", &settings, NULL) == TSR_OK)
        (void)tsr_aws_keys_set(&keys, tsr_aws_setting(&settings, "aws_access_key_id"),
                               tsr_aws_setting(&settings, "aws_secret_access_key"), NULL, "config", NULL);
    (void)fclose(file);
    tsr_table_clear(&settings);
}

static void read_urls(const char *text, tsr_arena *arena) {
    tsr_s3_address address;
    tsr_url url;
    (void)tsr_url_parse(text, "the URL", arena, &url, NULL);
    const char *s3 = tsr_arena_printf(arena, "s3://%s", text);
    if (tsr_s3_address_parse(s3, &(tsr_aws_settings){.region = "r"}, arena, &address, NULL) != TSR_OK)
        return;
    /* No bucket or prefix leads to another host. */
    const char *host = "s3.r.amazonaws.com";
    if (tsr_url_parse(tsr_s3_object_url(&address, "r", "key", arena), "", arena, &url, NULL) == TSR_OK &&
        (url.user || url.query || strcmp(url.authority + strlen(url.authority) - strlen(host), host) != 0))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_arena arena = {0};
    tsr_aws_keys keys;
    char *text = tsr_arena_copy(&arena, data, size);
    if (size > 0)
        read_file(text, size);
    read_urls(text, &arena);
    if (tsr_aws_keys_from_json(&keys, tsr_bytes_of(text, size), "process", NULL) == TSR_OK && strchr(keys.token, '\n'))
        abort();
    tsr_arena_free(&arena);
    return 0;
}
