#include "remote/transport/s3_address.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define UNRESERVED "-._~" /* A signature is of the text with all else encoded. */

static bool consists_of(const char *text, const char *characters) {
    return *text && text[strspn(text, characters)] == '\0';
}

bool tsr_s3_is_region(const char *text) {
    return consists_of(text, NAME_CHARACTERS) && strlen(text) < TSR_REGION_SIZE;
}

static tsr_status split_url(const char *url, tsr_arena *arena, tsr_s3_address *out, tsr_error *err) {
    const char *bucket = url + strlen("s3://"), *prefix = bucket + strcspn(bucket, "/"), *end = url + strlen(url);
    out->bucket = tsr_arena_copy(arena, bucket, prefix - bucket);
    prefix += strspn(prefix, "/");
    while (end > prefix && end[-1] == '/')
        end--;
    out->prefix = tsr_arena_copy(arena, prefix, end - prefix);
    if (!out->bucket || !out->prefix)
        return tsr_out_of_memory(err);
    if (!consists_of(out->bucket, NAME_CHARACTERS ".") || out->bucket[0] == '.') /* Not shown: it may be KEY:SECRET@. */
        return TSR_FAIL(err, TSR_ERR_ARGUMENT,
                        "an S3 URL is s3://bucket/prefix, and a bucket's name has only letters, digits, dots and "
                        "dashes. Credentials go in the environment or a profile, and a host in AWS_ENDPOINT_URL");
    out->name = tsr_arena_printf(arena, "s3://%s%s%s", out->bucket, *out->prefix ? "/" : "", out->prefix);
    return out->name ? TSR_OK : tsr_out_of_memory(err);
}

tsr_status tsr_s3_address_parse(const char *url, const tsr_aws_settings *settings, tsr_arena *arena,
                                tsr_s3_address *out, tsr_error *err) {
    const char *style = settings->addressing_style ? settings->addressing_style : "auto";
    *out = (tsr_s3_address){0};
    TSR_TRY(split_url(url, arena, out, err));
    if (!tsr_s3_is_region(settings->region))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the AWS region is not a name like us-east-1");
    if (settings->endpoint)
        TSR_TRY(tsr_url_parse(settings->endpoint, "the S3 endpoint (AWS_ENDPOINT_URL, or a profile's endpoint_url)",
                              arena, &out->endpoint, err));
    /* A certificate for *.host does not cover a bucket with a dot. */
    out->bucket_in_host = consists_of(out->bucket, HOST_CHARACTERS) &&
                          (settings->endpoint ? strcmp(style, "virtual") == 0 : strcmp(style, "path") != 0);
    return TSR_OK;
}

/* Without a slash at its end. */
static char *bucket_url(const tsr_s3_address *address, const char *region, tsr_arena *arena) {
    tsr_url root = address->endpoint;
    if (!root.scheme) {
        root = (tsr_url){.scheme = "https", .stem = ""};
        root.authority =
            tsr_arena_printf(arena, "s3.%s.amazonaws.com%s", region, strncmp(region, "cn-", 3) == 0 ? ".cn" : "");
        if (!root.authority)
            return NULL;
    }
    if (address->bucket_in_host)
        return tsr_arena_printf(arena, "%s://%s.%s%s", root.scheme, address->bucket, root.authority, root.stem);
    return tsr_arena_printf(arena, "%s://%s%s/%s", root.scheme, root.authority, root.stem, address->bucket);
}

char *tsr_s3_full_key(const tsr_s3_address *address, const char *key, tsr_arena *arena) {
    return tsr_arena_printf(arena, "%s%s%s", address->prefix, *address->prefix && *key ? "/" : "", key);
}

char *tsr_s3_object_url(const tsr_s3_address *address, const char *region, const char *key, tsr_arena *arena) {
    const char *bucket = bucket_url(address, region, arena), *path = tsr_s3_full_key(address, key, arena);
    if (!bucket || !path || !(path = tsr_url_encode(arena, path, UNRESERVED "/")))
        return NULL;
    return tsr_arena_printf(arena, "%s/%s", bucket, path);
}

char *tsr_s3_listing_url(const tsr_s3_address *address, const char *region, const char *folder, const char *token,
                         tsr_arena *arena) {
    const char *bucket = bucket_url(address, region, arena), *prefix = tsr_s3_full_key(address, folder, arena);
    const char *resume = tsr_url_encode(arena, token ? token : "", UNRESERVED);
    if (!bucket || !resume || !prefix || !(prefix = tsr_url_encode(arena, prefix, UNRESERVED)))
        return NULL;
    /* In sorted order, which the signature needs. */
    return tsr_arena_printf(arena, "%s%s?%s%s%slist-type=2&prefix=%s", bucket, address->bucket_in_host ? "/" : "",
                            token ? "continuation-token=" : "", resume, token ? "&" : "", prefix);
}
