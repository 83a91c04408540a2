/* Which file systems other hosts may be reading. The numbers are those of coreutils' stat and the kernel's headers. */
#include "os/file_system.h"

#include <linux/magic.h>

#include "store/fixture.h"

static void shared_file_systems_are_on_the_network(void **state) {
    (void)state;
    static const struct {
        const char *name;
        uint32_t type;
    } shared[] = {
        {"acfs", 0x61636673},        {"afs", AFS_SUPER_MAGIC}, {"ceph", 0x00c36400},     {"cifs", 0xff534d42},
        {"coda", CODA_SUPER_MAGIC},  {"fhgfs", 0x19830326},    {"fuse", 0x65735546},     {"gfs2", 0x01161970},
        {"gpfs", 0x47504653},        {"ibrix", 0x013111a8},    {"k-afs", AFS_FS_MAGIC},  {"lustre", 0x0bd00bd0},
        {"novell", NCP_SUPER_MAGIC}, {"nfs", NFS_SUPER_MAGIC}, {"ocfs2", 0x7461636f},    {"orangefs", 0x20030528},
        {"panfs", 0xaad7aaea},       {"prl_fs", 0x7c7c6673},   {"smb", SMB_SUPER_MAGIC}, {"smb2", 0xfe534d42},
        {"snfs", 0xbeefdead},        {"v9fs", V9FS_MAGIC},     {"vboxsf", 0x786f4256},   {"vmhgfs", 0xbacbacbc},
        {"vxfs", 0xa501fcf5},        {"wekafs", 0x18031977},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(shared); i++)
        if (!tsr_is_network_type(shared[i].type))
            fail_msg("%s is taken for local", shared[i].name);
}

static void disks_memory_and_container_layers_are_local(void **state) {
    (void)state;
    enum { AUFS = 0x61756673, XFS = 0x58465342, ZFS = 0x2fc12fc1 };
    static const uint32_t local[] = {EXT4_SUPER_MAGIC,
                                     BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC,
                                     ECRYPTFS_SUPER_MAGIC,
                                     TMPFS_MAGIC,
                                     RAMFS_MAGIC,
                                     OVERLAYFS_SUPER_MAGIC,
                                     AUFS,
                                     XFS,
                                     ZFS};
    for (size_t i = 0; i < TSR_COUNT_OF(local); i++)
        if (tsr_is_network_type(local[i]))
            fail_msg("%#x is taken for remote", local[i]);
}

static void a_directory_that_cannot_be_examined_may_be_shared(void **state) {
    assert_true(tsr_is_on_network(scratch(*state, "absent")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_file_systems_are_on_the_network),
        cmocka_unit_test(disks_memory_and_container_layers_are_local),
        STORE_TEST(a_directory_that_cannot_be_examined_may_be_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
