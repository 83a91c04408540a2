/* CPU quotas, on trees laid out as the kernel's documentation of cgroups v1 and v2 describes. */
#include "os/cpu_quota.h"

#include "os/directory.h"
#include "os/parallel.h"
#include "store/fixture.h"

#define DISK "25 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define VERSION_2 DISK "30 25 0:26 / /cg rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate\n"

static void write_file(const fixture *f, const char *directory, const char *name, const char *text) {
    tsr_path folder, path;
    OK(tsr_make_directories(tsr_join(&folder, f->root, directory), &(unsigned){0}, &err));
    FILE *file = fopen(tsr_join(&path, folder.text, name), "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static void write_version_1(const fixture *f, const char *directory, const char *quota) {
    write_file(f, directory, "cpu.cfs_quota_us", quota);
    write_file(f, directory, "cpu.cfs_period_us", "50000\n");
}

static unsigned quota_with(const fixture *f, const char *groups, const char *mounts) {
    write_file(f, "proc/self", "cgroup", groups);
    write_file(f, "proc/self", "mountinfo", mounts);
    return tsr_read_cpu_quota(f->root);
}

static void a_containers_quota_is_rounded_up(void **state) {
    static const struct {
        const char *text;
        unsigned cpus;
    } cases[] = {{"200000 100000\n", 2},
                 {"250000 100000\n", 3},
                 {"1000 100000\n", 1},
                 {"40000 10000\n", 4},
                 {"max 100000\n", TSR_NO_CPU_QUOTA},
                 {"100000 0\n", TSR_NO_CPU_QUOTA},
                 {"", TSR_NO_CPU_QUOTA}};
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        write_file(*state, "cg", "cpu.max", cases[i].text);
        assert_int_equal(quota_with(*state, "0::/\n", VERSION_2), cases[i].cpus);
    }
}

static void the_tightest_of_nested_groups_counts(void **state) {
    write_file(*state, ".", "cpu.max", "100000 100000\n"); /* Above the mount. */
    write_file(*state, "cg/jobs", "cpu.max", "800000 100000\n");
    write_file(*state, "cg/jobs/a:1", "cpu.max", "300000 100000\n");
    write_file(*state, "cg/jobs/a:1/step", "cpu.max", "max 100000\n");
    write_file(*state, "cg/jobs/b", "cpu.max", "1600000 100000\n");
    assert_int_equal(quota_with(*state, "0::/jobs/a:1/step/without-controller\n", VERSION_2), 3);
    assert_int_equal(quota_with(*state, "0::/jobs/b\n", VERSION_2), 8);
    assert_int_equal(quota_with(*state, "0::/\n", VERSION_2), TSR_NO_CPU_QUOTA);
}

static void version_1_is_found_among_other_controllers(void **state) {
    const char *mounts = VERSION_2 "31 25 0:27 / /v1/cpuset rw - cgroup cgroup rw,cpuset\n"
                                   "32 25 0:28 / /v1/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
    write_version_1(*state, "v1/cpuset/pod/box", "50000\n");
    write_version_1(*state, "v1/cpu,cpuacct/other", "50000\n");
    write_version_1(*state, "v1/cpu,cpuacct", "-1\n");
    write_version_1(*state, "v1/cpu,cpuacct/pod", "225000\n");
    write_version_1(*state, "v1/cpu,cpuacct/pod/box", "-1\n");
    assert_int_equal(quota_with(*state, "5:cpuset:/other\n4:cpuacct,cpu:/pod/box\n0::/other\n", mounts), 5);
    assert_int_equal(quota_with(*state, "4:cpu,cpuacct:/\n", mounts), TSR_NO_CPU_QUOTA);
}

static void a_mount_may_start_at_the_containers_group(void **state) {
    const char *mounts = DISK "32 25 0:28 /docker/a\\134x2d1 /my\\040cpu ro master:9 - cgroup none rw,cpu\n";
    write_version_1(*state, "my cpu", "300000\n");
    write_version_1(*state, "my cpu/inner", "100000\n");
    assert_int_equal(quota_with(*state, "2:cpu:/docker/a\\x2d1\n", mounts), 6);
    assert_int_equal(quota_with(*state, "2:cpu:/docker/a\\x2d1/inner\n", mounts), 2);
    assert_int_equal(quota_with(*state, "2:cpu:/docker/a\\x2d12/inner\n", mounts), TSR_NO_CPU_QUOTA);
}

static void what_is_missing_or_out_of_sight_sets_no_quota(void **state) {
    const fixture *f = *state;
    assert_int_equal(tsr_read_cpu_quota(f->root), TSR_NO_CPU_QUOTA);
    write_file(f, "cg", "cpu.max", "100000 100000\n");
    assert_int_equal(quota_with(f, "0::/../elsewhere\n", VERSION_2), TSR_NO_CPU_QUOTA);
    assert_int_equal(quota_with(f, "0::/\n", DISK), TSR_NO_CPU_QUOTA);
    assert_int_equal(quota_with(f, "\n0\n0:\n", VERSION_2), TSR_NO_CPU_QUOTA);
    assert_int_equal(quota_with(f, "0::/\n", "\n - \n1 - cgroup2 x\n1 2 3 / /cg - cgroup"), TSR_NO_CPU_QUOTA);
}

/* The test is linked so that the library asks this in place of the machine. */
// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses this name.
unsigned __wrap_tsr_cpu_quota(void);
unsigned __wrap_tsr_cpu_quota(void) {
    return 1;
}
// NOLINTEND(bugprone-reserved-identifier)

static void the_quota_caps_threads_unless_the_application_chose(void **state) {
    (void)state;
    assert_int_equal(unsetenv("TSRDB_THREADS"), 0);
    assert_int_equal(tsr_thread_limit(), 1);
    tsr_set_threads(3);
    assert_int_equal(tsr_thread_limit(), 3);
    tsr_set_threads(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_containers_quota_is_rounded_up),
        STORE_TEST(the_tightest_of_nested_groups_counts),
        STORE_TEST(version_1_is_found_among_other_controllers),
        STORE_TEST(a_mount_may_start_at_the_containers_group),
        STORE_TEST(what_is_missing_or_out_of_sight_sets_no_quota),
        cmocka_unit_test(the_quota_caps_threads_unless_the_application_chose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
