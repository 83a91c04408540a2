/* libcurl brings dozens of shared libraries with it, so it is loaded when the first remote is opened. */
#ifndef TSR_REMOTE_TRANSPORT_LIBCURL_H
#define TSR_REMOTE_TRANSPORT_LIBCURL_H

#include <curl/curl.h>

#include "base/base.h"

// clang-format off
#define TSR_CURL_FUNCTIONS(X) \
    X(global_init) X(free) X(slist_append) X(slist_free_all) \
    X(easy_init) X(easy_reset) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_strerror) X(easy_unescape) \
    X(multi_init) X(multi_cleanup) X(multi_add_handle) X(multi_remove_handle) X(multi_perform) X(multi_poll) \
    X(multi_info_read) X(url) X(url_cleanup) X(url_set) X(url_get) X(url_strerror)
// clang-format on

typedef struct {
#define TSR_CURL_FIELD(name) __typeof__(curl_##name) *(name);
    TSR_CURL_FUNCTIONS(TSR_CURL_FIELD)
} tsr_curl_api;

/* For use once tsr_curl_load has succeeded. */
extern tsr_curl_api tsr_curl;

/* Loads and starts the library, unless that has been done. Any thread may call it. */
tsr_status tsr_curl_load(tsr_error *err);

#endif
