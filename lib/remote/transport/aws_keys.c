#include "remote/transport/aws_keys.h"

#include <jansson.h>

/* These go into headers, where a line break would start another. */
static bool copy_value(char *field, size_t capacity, const char *value) {
    size_t size = value ? strlen(value) : 0;
    if (size >= capacity)
        return false;
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)(field[i] = value[i]) < ' ')
            return false;
    field[size] = '\0';
    return true;
}

tsr_status tsr_aws_keys_set(tsr_aws_keys *keys, const char *id, const char *secret, const char *token,
                            const char *source, tsr_error *err) {
    keys->expiry = 0;
    if (!copy_value(keys->id, sizeof keys->id, id) || !copy_value(keys->secret, sizeof keys->secret, secret) ||
        !copy_value(keys->token, sizeof keys->token, token))
        return TSR_FAIL(err, TSR_ERR_REFUSED, "a credential from %s is too long, or has a line break in it", source);
    if (!keys->id[0] != !keys->secret[0])
        return TSR_FAIL(err, TSR_ERR_REFUSED, "%s gives %s", source,
                        keys->id[0] ? "an access key id, but no secret access key"
                                    : "a secret access key, but no access key id");
    return TSR_OK;
}

/* RFC 3339, as "2030-01-02T03:04:05.678+02:00". A time without a zone is UTC. */
static bool read_time(const char *text, int64_t *seconds) {
    struct tm fields = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &fields);
    if (!rest || !*rest || !strchr("Tt ", *rest) || !(rest = strptime(rest + 1, "%H:%M:%S", &fields)))
        return false;
    if (*rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (*rest && (!(rest = strptime(rest, "%z", &zone)) || *rest))
        return false;
    *seconds = timegm(&fields) - zone.tm_gmtoff;
    *seconds = *seconds > 0 ? *seconds : 1;
    return true;
}

static const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static tsr_status read_keys(tsr_aws_keys *keys, const json_t *object, const char *source, tsr_error *err) {
    const char *id = text_in(object, "AccessKeyId");
    const json_t *expiration = json_object_get(object, "Expiration");
    if (json_integer_value(json_object_get(object, "Version")) != 1 || !id || !*id)
        return TSR_FAIL(err, TSR_ERR_REFUSED, "%s did not print a JSON object with \"Version\": 1 and an AccessKeyId",
                        source);
    TSR_TRY(
        tsr_aws_keys_set(keys, id, text_in(object, "SecretAccessKey"), text_in(object, "SessionToken"), source, err));
    if (!expiration || json_is_null(expiration) ||
        (json_is_string(expiration) && read_time(json_string_value(expiration), &keys->expiry)))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_REFUSED, "%s printed an Expiration that is not like 2030-01-02T03:04:05Z", source);
}

tsr_status tsr_aws_keys_from_json(tsr_aws_keys *keys, tsr_bytes json, const char *source, tsr_error *err) {
    json_t *object = json_loadb((const char *)json.data, json.size, 0, NULL); /* Its message would quote the text. */
    tsr_status status = read_keys(keys, object, source, err);
    json_decref(object);
    return status;
}
