#include "remote/transport/libcurl.h"

#include <pthread.h>

#include "os/on_demand.h"

tsr_curl_api tsr_curl;

static tsr_status load(tsr_error *err) {
    void *library = tsr_open_library(TSR_CURL_SONAME, TSR_CURL_DIRECTORY "/" TSR_CURL_SONAME);
    bool whole = library != NULL;
#define RESOLVE(name) whole = whole && tsr_find_symbol(library, "curl_" #name, (void *)&tsr_curl.name);
    TSR_CURL_FUNCTIONS(RESOLVE)
    if (!whole)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "install libcurl 7.80 or later to use remotes (%s)", dlerror());
    CURLcode result = tsr_curl.global_init(CURL_GLOBAL_DEFAULT);
    if (result != CURLE_OK)
        return TSR_FAIL(err, TSR_ERR_IO, "cannot start libcurl: %s", tsr_curl.easy_strerror(result));
    return TSR_OK;
}

tsr_status tsr_curl_load(tsr_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    pthread_mutex_lock(&lock);
    tsr_status status = loaded ? TSR_OK : load(err);
    loaded = status == TSR_OK;
    pthread_mutex_unlock(&lock);
    return status;
}
