/* A container's CPU quota and memory limit, read from folders laid out as /proc and /sys are. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/os/machine.h"
#include "support/check.h"

static char root[256];

static int make_root(void **state) {
    (void)state;
    const char *folder = getenv("TMPDIR");
    (void)snprintf(root, sizeof root, "%s/sluice-test-XXXXXX", folder ? folder : "/tmp");
    return mkdtemp(root) ? 0 : -1;
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
    char path[512];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0);
    assert_true(file && fclose(file) == 0);
}

static void missing_unlimited_and_garbled_files_mean_no_quota(void **state) {
    (void)state;
    assert_int_equal(sl_os_cpu_quota(root), 0);
    put("proc/self/cgroup", "nonsense\n0::/\n");
    const char *texts[] = {"max 100000\n", "", "50000 0\n", "50000\n", "-5 100000\n"};
    for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++) {
        put("sys/fs/cgroup/cpu.max", texts[i]);
        assert_int_equal(sl_os_cpu_quota(root), 0);
    }
}

static void a_version_2_quota_is_rounded_up(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/cpu.max", "250000 100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 3);
    put("sys/fs/cgroup/cpu.max", "10000 100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 1);
}

static void the_tightest_of_nested_groups_binds(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/pods/one/main\n");
    put("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/pods/one/cpu.max", "200000 50000\n");
    put("sys/fs/cgroup/pods/one/main/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 4);
    put("sys/fs/cgroup/pods/one/main/cpu.max", "200000 100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 2);
}

static void version_1_follows_the_cpu_controller_alone(void **state) {
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/small\n4:cpuacct,cpu:/jobs/a\n3:memory:/small\n");
    put("sys/fs/cgroup/cpu/small/cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpu/small/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/jobs/a/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/jobs/a/cpu.cfs_period_us", "100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 0);
    put("sys/fs/cgroup/cpu/jobs/cpu.cfs_quota_us", "600000\n");
    put("sys/fs/cgroup/cpu/jobs/cpu.cfs_period_us", "100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 6);
}

static void a_container_finds_its_own_group_at_the_top_of_the_mount(void **state) {
    (void)state;
    put("proc/self/cgroup", "4:cpu,cpuacct:/docker/0123abcd\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(sl_os_cpu_quota(root), 2);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

static void memory_room_is_the_tightest_limit_less_what_cannot_be_dropped(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/pod/main\n");
    put("sys/fs/cgroup/pod/main/memory.max", "max\n");
    assert_int_equal(sl_os_memory_room(root), SIZE_MAX);
    put("sys/fs/cgroup/pod/main/memory.max", "9000\n");
    put("sys/fs/cgroup/pod/main/memory.stat", "anon 1000\nfile 7000\nshmem 500\nanon_thp 99\n");
    assert_int_equal(sl_os_memory_room(root), 7500);
    put("sys/fs/cgroup/pod/memory.max", "20000\n");
    put("sys/fs/cgroup/pod/memory.stat", "anon 16000\n");
    assert_int_equal(sl_os_memory_room(root), 4000);
    put("sys/fs/cgroup/pod/memory.stat", "anon 21000\n");
    assert_int_equal(sl_os_memory_room(root), 0);
}

static void version_1_writes_no_memory_limit_as_a_huge_number(void **state) {
    (void)state;
    put("proc/self/cgroup", "4:memory:/job\n1:cpu:/\n");
    put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(sl_os_memory_room(root), SIZE_MAX);
    put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "8192\n");
    put("sys/fs/cgroup/memory/job/memory.stat", "rss 1\nshmem 1\ntotal_rss 4000\ntotal_shmem 96\n");
    assert_int_equal(sl_os_memory_room(root), 4096);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(missing_unlimited_and_garbled_files_mean_no_quota),
        IN_FOLDER(a_version_2_quota_is_rounded_up),
        IN_FOLDER(the_tightest_of_nested_groups_binds),
        IN_FOLDER(version_1_follows_the_cpu_controller_alone),
        IN_FOLDER(a_container_finds_its_own_group_at_the_top_of_the_mount),
        cmocka_unit_test_setup_teardown(
            memory_room_is_the_tightest_limit_less_what_cannot_be_dropped, make_root, remove_root),
        cmocka_unit_test_setup_teardown(version_1_writes_no_memory_limit_as_a_huge_number,
                                        make_root, remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
