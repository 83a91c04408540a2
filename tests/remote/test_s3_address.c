/* The URLs of AWS's own servers, which no other test may contact. They follow the S3 User Guide's "Virtual hosting of
 * buckets". */
#include "remote/transport/s3_address.h"

#include "remote/transport/signature.h"
#include "store/fixture.h"

static void an_object_has_the_url_that_aws_documents(void **state) {
    (void)state;
    static const struct {
        const char *url, *region, *endpoint, *style, *expected;
    } cases[] = {
        {"s3://models/a/b/", "eu-west-1", NULL, NULL, "https://models.s3.eu-west-1.amazonaws.com/a/b/catalog"},
        {"s3://models", "cn-north-1", NULL, NULL, "https://models.s3.cn-north-1.amazonaws.com.cn/catalog"},
        {"s3://my.models/", "us-east-1", NULL, NULL, "https://s3.us-east-1.amazonaws.com/my.models/catalog"},
        {"s3://Old_Name", "us-east-1", NULL, NULL, "https://s3.us-east-1.amazonaws.com/Old_Name/catalog"},
        {"s3://models", "us-east-1", NULL, "path", "https://s3.us-east-1.amazonaws.com/models/catalog"},
        {"s3://models/a=1 +", "auto", "https://host:443/", NULL, "https://host/models/a%3D1%20%2B/catalog"},
        {"s3://models", "auto", "http://[::1]:9000/s3", NULL, "http://[::1]:9000/s3/models/catalog"},
        {"s3://models", "auto", "https://host", "virtual", "https://models.host/catalog"},
    };
    tsr_arena arena = {0};
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        tsr_aws_settings settings = {
            .region = cases[i].region, .endpoint = cases[i].endpoint, .addressing_style = cases[i].style};
        tsr_s3_address address;
        OK(tsr_s3_address_parse(cases[i].url, &settings, &arena, &address, &err));
        assert_string_equal(tsr_s3_object_url(&address, cases[i].region, "catalog", &arena), cases[i].expected);
    }
    tsr_arena_free(&arena);
}

static void a_listing_has_its_query_in_the_form_that_is_signed(void **state) {
    (void)state;
    tsr_arena arena = {0};
    tsr_s3_address address;
    OK(tsr_s3_address_parse("s3://models/a", &(tsr_aws_settings){.region = "us-east-1"}, &arena, &address, &err));
    assert_string_equal(
        tsr_s3_listing_url(&address, "us-west-2", "objects/", "1/2=", &arena),
        "https://models.s3.us-west-2.amazonaws.com/?continuation-token=1%2F2%3D&list-type=2&prefix=a%2Fobjects%2F");
    tsr_arena_free(&arena);
}

/* "Example: Get Bucket (List Objects)", in the S3 API Reference's page on signing with a single chunk. */
static void a_signature_is_that_of_the_documented_example(void **state) {
    (void)state;
    tsr_arena arena = {0};
    tsr_aws_keys keys = {.id = "ID", .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    tsr_signer signer = {.keys = &keys, .region = "us-east-1"};
    tsr_signature signature;
    OK(tsr_sha256_of(TSR_NO_BYTES, &signer.payload, &err));
    OK(tsr_sign(&signer, "GET", "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J", 1369353600, &arena,
                &signature, &err));
    assert_non_null(strstr(signature.lines[0], "=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
    tsr_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_object_has_the_url_that_aws_documents),
        cmocka_unit_test(a_listing_has_its_query_in_the_form_that_is_signed),
        cmocka_unit_test(a_signature_is_that_of_the_documented_example),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
