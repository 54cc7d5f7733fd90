/* Where spill files go, who can reach them, what they leave in the page cache, and how they fail.
 */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/numbers.h"
#include "memory/spill.h"
#include "support/check.h"
#include "support/process.h"

#define IN_MEMORY "/dev/shm"
#define FILE_BYTES (48 * SL_MIB)

enum {
    CACHESTAT = 451, /* the system call, which came with Linux 6.5 */
    NOBODY = 65534
};

static char folder[64]; /* new and empty for each test */
static sl_spill spill;

static int make_folder(void **state) {
    (void)state;
    (void)snprintf(folder, sizeof folder, "/var/tmp/sluice-test-XXXXXX");
    return !mkdtemp(folder) || sl_spill_init(&spill, folder, false);
}

/* Fails if anything was left in it. */
static int remove_folder(void **state) {
    (void)state;
    sl_spill_destroy(&spill);
    return rmdir(folder);
}

static bool is_tmpfs(const char *path) {
    struct statfs facts;
    return statfs(path, &facts) == 0 && facts.f_type == TMPFS_MAGIC;
}

static void a_file_is_private_and_nameless(void **state) {
    (void)state;
    size_t descriptors = count_descriptors();
    assert_ok(sl_spill_check(&spill, NULL));
    sl_extent extent;
    assert_ok(sl_spill_create(&spill, NULL, SL_MIB, &extent));
    struct stat facts;
    assert_int_equal(fstat(extent.descriptor, &facts), 0);
    assert_int_equal(facts.st_nlink, 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
    assert_int_equal(facts.st_size, SL_MIB);
    assert_int_equal(fcntl(extent.descriptor, F_GETFD), FD_CLOEXEC);

    char found[6];
    assert_ok(sl_extent_write(&extent, SL_MIB - 5, "tail", 5));
    assert_ok(sl_extent_read(&extent, SL_MIB - 6, found, 6));
    assert_memory_equal(found, "\0tail", 6);
    assert_int_equal(atomic_load(&spill.bytes_written), 5);
    sl_extent_close(&extent);
    sl_extent_close(&extent);
    assert_int_equal(count_descriptors(), descriptors);
}

/* The folder that a file goes to; the text lasts until the next call. */
static const char *chosen_folder(const char *named, const char *temporary) {
    static char path[256];
    assert_int_equal(setenv("TMPDIR", temporary, 1), 0);
    sl_spill own;
    assert_ok(sl_spill_init(&own, named, false));
    sl_extent extent;
    assert_ok(sl_spill_create(&own, "", 1, &extent));
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", extent.descriptor);
    memset(path, 0, sizeof path);
    assert_true(readlink(link, path, sizeof path - 1) > 0);
    *strrchr(path, '/') = '\0';
    sl_extent_close(&extent);
    sl_spill_destroy(&own);
    return path;
}

static void memory_is_used_only_if_the_user_names_it(void **state) {
    (void)state;
    if (!is_tmpfs(IN_MEMORY) || is_tmpfs(folder)) {
        skip();
    }
    assert_string_equal(chosen_folder(NULL, folder), folder);
    assert_string_equal(chosen_folder(NULL, IN_MEMORY), "/var/tmp");
    assert_string_equal(chosen_folder(NULL, "/no/such/folder"), "/var/tmp");
    assert_string_equal(chosen_folder(NULL, ""), "/var/tmp");
    assert_string_equal(chosen_folder(IN_MEMORY, folder), IN_MEMORY);
}

static void a_missing_folder_is_named(void **state) {
    (void)state;
    sl_spill own;
    assert_ok(sl_spill_init(&own, "/no/such/folder", false));
    assert_fails(sl_spill_check(&own, NULL), SL_CODE_IO,
                 "a spill file in /no/such/folder: cannot be made: No such file or directory; name "
                 "another folder with --spill");
    assert_ok(sl_spill_check(&own, folder));
    sl_spill_destroy(&own);
    sl_extent extent;
    assert_fails(sl_spill_create(&spill, "/no/outputs", 1, &extent), SL_CODE_IO, "in /no/outputs:");
}

static void an_unwritable_folder_is_refused(void **state) {
    (void)state;
    assert_int_equal(chmod(folder, 0555), 0);
    bool is_root = geteuid() == 0; /* who may write anywhere */
    if (is_root && seteuid(NOBODY) != 0) {
        skip();
    }
    sl_status status = sl_spill_check(&spill, NULL);
    assert_true(!is_root || seteuid(0) == 0);
    assert_fails(status, SL_CODE_IO, "Permission denied");
}

static void a_disk_without_room_fails_at_once_and_the_next_file_works(void **state) {
    (void)state;
    size_t descriptors = count_descriptors();
    sl_extent extent;
    sl_status status = sl_spill_create(&spill, NULL, (uint64_t)1 << 60, &extent);
    assert_non_null(strstr(sl_status_message(status), folder));
    assert_fails(status, SL_CODE_IO, "No space left on device; make room there");
    assert_int_equal(count_descriptors(), descriptors);
    assert_ok(sl_spill_create(&spill, NULL, 1, &extent));
    sl_extent_close(&extent);
}

/* SIGXFSZ would end this program. */
static void a_size_limit_is_an_error_and_no_signal(void **state) {
    (void)state;
    sl_extent early, late;
    assert_ok(sl_spill_create(&spill, NULL, 2 * SL_MIB, &early));
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){SL_MIB, before.rlim_max}), 0);
    sl_status made = sl_spill_create(&spill, NULL, SL_MIB + 1, &late);
    sl_status within = sl_extent_write(&early, SL_MIB - 1, "x", 1);
    sl_status beyond = sl_extent_write(&early, SL_MIB, "x", 1);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_fails(made, SL_CODE_IO, "over 1048576 bytes (ulimit -f)");
    assert_ok(within);
    assert_fails(beyond, SL_CODE_IO, folder);
    sl_extent_close(&early);
}

typedef struct pages {
    uint64_t cached, dirty, in_writeback, evicted, recently_evicted;
} pages;

/* In bytes. Skips the test where the kernel cannot say, or has no disk to write to. */
static pages count_pages(sl_extent *extent) {
    pages found = {0};
    if (is_tmpfs(folder) || syscall(CACHESTAT, extent->descriptor, (uint64_t[2]){0}, &found, 0)) {
        sl_extent_close(extent);
        skip();
    }
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    return (pages){found.cached * page, found.dirty * page,
                   .in_writeback = found.in_writeback * page};
}

static char piece[256 * SL_KIB];

/* Jumps about, as bands of an image's planes do. Gives the most pages that there ever were. */
static pages fill(sl_extent *extent) {
    pages most = {0};
    size_t count = FILE_BYTES / sizeof piece;
    for (size_t i = 0; i < count; i++) {
        size_t index = i * 37 % count;
        memset(piece, (int)index, sizeof piece);
        assert_ok(sl_extent_write(extent, index * sizeof piece, piece, sizeof piece));
        pages now = count_pages(extent);
        most.cached = sl_size_max(most.cached, now.cached);
        most.dirty = sl_size_max(most.dirty, now.dirty + now.in_writeback);
    }
    return most;
}

static void few_pages_are_ever_dirty(void **state) {
    (void)state;
    sl_extent extent;
    assert_ok(sl_spill_create(&spill, NULL, FILE_BYTES, &extent));
    assert_in_range(fill(&extent).dirty, 0, 10 * SL_MIB);
    sl_extent_close(&extent);
}

static void a_direct_file_stays_out_of_the_page_cache(void **state) {
    (void)state;
    spill.direct = true;
    sl_extent extent;
    assert_ok(sl_spill_create(&spill, NULL, FILE_BYTES, &extent));
    assert_in_range(fill(&extent).cached, 0, 10 * SL_MIB);
    assert_int_equal(fdatasync(extent.descriptor), 0);
    for (size_t index = 0; index < FILE_BYTES / sizeof piece; index++) {
        assert_ok(sl_extent_read(&extent, index * sizeof piece, piece, sizeof piece));
        assert_true(piece[0] == (char)index && piece[sizeof piece - 1] == (char)index);
    }
    assert_in_range(count_pages(&extent).cached, 0, SL_MIB);
    sl_extent_close(&extent);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_file_is_private_and_nameless),
        IN_FOLDER(memory_is_used_only_if_the_user_names_it),
        IN_FOLDER(a_missing_folder_is_named),
        IN_FOLDER(an_unwritable_folder_is_refused),
        IN_FOLDER(a_disk_without_room_fails_at_once_and_the_next_file_works),
        IN_FOLDER(a_size_limit_is_an_error_and_no_signal),
        IN_FOLDER(few_pages_are_ever_dirty),
        IN_FOLDER(a_direct_file_stays_out_of_the_page_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
