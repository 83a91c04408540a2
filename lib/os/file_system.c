#include "os/file_system.h"

#include <linux/magic.h>
#include <sys/vfs.h>

/* coreutils also calls overlayfs and aufs remote, for their lack of inotify. They hold a container's own files. */
bool tsr_is_network_type(uint32_t type) {
    static const uint32_t network_types[] = {
        0x61636673, /* ACFS */
        0x5346414F, /* AFS */
        0x6B414653, /* AFS, the kernel's own client */
        0x19830326, /* BeeGFS */
        0x00C36400, /* Ceph */
        0xFF534D42, /* CIFS */
        0x73757245, /* Coda */
        0x65735546, /* FUSE and virtiofs, which are as a rule an object store or another host */
        0x01161970, /* GFS and GFS2 */
        0x47504653, /* GPFS */
        0x013111A8, /* IBRIX */
        0x0BD00BD0, /* Lustre */
        0x0000564C, /* NCP */
        0x00006969, /* NFS */
        0x7461636F, /* OCFS2 */
        0x20030528, /* OrangeFS */
        0xAAD7AAEA, /* PanFS */
        0x7C7C6673, /* Parallels' shared folders */
        0x0000517B, /* SMB */
        0xFE534D42, /* SMB2 */
        0xBEEFDEAD, /* StorNext */
        0x786F4256, /* VirtualBox's shared folders */
        0xBACBACBC, /* VMware's shared folders */
        0xA501FCF5, /* VxFS, which may be clustered */
        0x18031977, /* Weka */
        0x01021997, /* 9P */
    };
    for (size_t i = 0; i < TSR_COUNT_OF(network_types); i++)
        if (type == network_types[i])
            return true;
    return false;
}

bool tsr_is_on_network(const char *directory) {
    struct statfs facts;
    return statfs(directory, &facts) != 0 ||
           tsr_is_network_type((uint32_t)facts.f_type); /* In doubt, delete nothing. */
}

/* File systems in memory let a shared mapping write without a fault, and those on a network cache times. */
bool tsr_dates_every_write(const char *path) {
    struct statfs facts;
    if (statfs(path, &facts) != 0)
        return false;
    uint32_t type = (uint32_t)facts.f_type;
    return type != TMPFS_MAGIC && type != RAMFS_MAGIC && type != HUGETLBFS_MAGIC && !tsr_is_network_type(type);
}
