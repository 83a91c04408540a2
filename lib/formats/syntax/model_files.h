/* How side files are named, which import and export must agree on. */
#ifndef TSR_FORMATS_SYNTAX_MODEL_FILES_H
#define TSR_FORMATS_SYNTAX_MODEL_FILES_H

#include <fnmatch.h>

#include "formats/syntax/text.h"

#define TSR_CONFIG_FILE "config.json"
#define TSR_ADAPTER_CONFIG_FILE "adapter_config.json" /* PEFT's. */
#define TSR_PIPELINE_FILE "model_index.json"          /* diffusers' list of components. */
#define TSR_MODULES_FILE "modules.json"               /* SentenceTransformer's list of modules. */

/* The side file "model.onnx.graph" is that model without the values of its tensors. */
#define TSR_GRAPH_SUFFIX ".graph"

static inline bool tsr_matches_a_pattern(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
        patterns++;
    return *patterns != NULL;
}

/* Whether a name matches one of some fnmatch patterns, in any case. */
#define TSR_MATCHES(name, ...) tsr_matches_a_pattern((name), (const char *const[]){__VA_ARGS__, NULL})

static inline bool tsr_is_graph_file(const char *path) {
    return TSR_MATCHES(path, "*.onnx" TSR_GRAPH_SUFFIX);
}

/* The tensors "vae.*" have their side files in "vae/". This is a prefix without the dots and slashes around it. */
static inline tsr_text tsr_folder_of_prefix(const char *prefix) {
    tsr_text folder = tsr_text_of(prefix + strspn(prefix, "./"));
    while (folder.size > 0 && strchr("./", folder.data[folder.size - 1]))
        folder.size--;
    return folder;
}

/* Whether `text` starts with `folder` and then a dot or a slash, which count as equal throughout. */
static inline bool tsr_starts_with_folder(const char *text, tsr_text folder) {
    for (size_t i = 0; i < folder.size; i++)
        if (!text[i] || (text[i] != folder.data[i] && !(strchr("./", text[i]) && strchr("./", folder.data[i]))))
            return false;
    return text[folder.size] == '.' || text[folder.size] == '/';
}

#endif
