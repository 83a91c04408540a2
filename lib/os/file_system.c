#include "os/file_system.h"

#include <sys/vfs.h>

bool tsr_is_on_network(const char *directory) {
    static const uint32_t network_types[] = {
        0x00006969, /* NFS */
        0xFF534D42, /* CIFS */
        0xFE534D42, /* SMB2 */
        0x0BD00BD0, /* Lustre */
        0x47504653, /* GPFS */
        0x00C36400, /* Ceph */
        0x19830326, /* BeeGFS */
        0x18031977, /* Weka */
        0xAAD7AAEA, /* PanFS */
        0x01021997, /* 9P */
        0x5346414F, /* AFS */
        0x6B414653, /* kAFS */
        0x65735546, /* FUSE, which is as a rule an object store or another host */
    };
    struct statfs facts;
    if (statfs(directory, &facts) != 0)
        return true; /* In doubt, delete nothing. */
    for (size_t i = 0; i < TSR_COUNT_OF(network_types); i++)
        if ((uint32_t)facts.f_type == network_types[i])
            return true;
    return false;
}
