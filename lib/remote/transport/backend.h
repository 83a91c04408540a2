/* What each kind of transport provides, and what they share. */
#ifndef TSR_REMOTE_TRANSPORT_BACKEND_H
#define TSR_REMOTE_TRANSPORT_BACKEND_H

#include "base/arena.h"
#include "remote/transport/transport.h"

/* As the functions of transport.h. A back end that only reads leaves out those from `put` on. */
typedef struct {
    void (*close)(tsr_transport *transport); /* May be NULL. Also called after an open that failed. */
    /* With a `tag`, this reads a whole object, past any cache, and starts again at byte 0 if it has to retry. It leaves
     * the tag empty if it has none to give. */
    tsr_status (*get)(tsr_transport *transport, const char *key, tsr_object_range *range, tsr_object_sink sink,
                      tsr_object_tag *tag, tsr_error *err);
    /* Without a `tag`, this writes whatever is there. */
    tsr_status (*put)(tsr_transport *transport, const char *key, tsr_bytes bytes, const tsr_object_tag *tag,
                      tsr_error *err);
    tsr_status (*remove)(tsr_transport *transport, const char *key, tsr_error *err);
    tsr_status (*list)(tsr_transport *transport, const char *folder, tsr_object_visitor visit, void *context,
                       tsr_error *err);
} tsr_transport_backend;

#define TSR_CONTENT_TAG_MARK '#' /* Starts a tag that is a hash of the object, and means nothing to a server. */

struct tsr_transport {
    const tsr_transport_backend *backend;
    tsr_transport_options options;
    const char *name;
    void *state;     /* The back end's own. */
    tsr_arena arena; /* Holds what is allocated while opening. */
};

/* What goes between the transport's name and a key, to name an object. */
static inline const char *tsr_key_separator(const char *key) {
    return *key ? "/" : "";
}

#endif
