#include "formats/syntax/modules.h"

#include <jansson.h>

long tsr_module_number(tsr_bytes modules, tsr_bytes folder) {
    json_t *list = modules.size ? json_loadb((const char *)modules.data, modules.size, 0, NULL) : NULL;
    long number = -1;
    for (size_t i = json_array_size(list); i-- > 0;) {
        const char *path = json_string_value(json_object_get(json_array_get(list, i), "path"));
        if (path && tsr_bytes_compare(tsr_string_bytes(path), folder) == 0)
            number = (long)i;
    }
    json_decref(list);
    return number;
}
