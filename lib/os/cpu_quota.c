#include "os/cpu_quota.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/base.h"

/* A container may be resized while it runs. */
#define REREAD_NS INT64_C(5000000000)

static FILE *open_in(const char *directory, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", directory, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The first number in a file, or the second. 0 if there is none, as in "max", or it is negative. */
static uint64_t read_number(const char *directory, const char *name, bool second) {
    FILE *file = open_in(directory, name);
    if (!file)
        return 0;
    char line[64];
    const char *text = fgets(line, sizeof line, file);
    (void)fclose(file);
    if (text && second)
        text = strchr(text, ' ');
    long long number = text ? strtoll(text, NULL, 10) : 0;
    return number > 0 ? (uint64_t)number : 0;
}

static unsigned quota_of_group(const char *directory, bool version_2) {
    uint64_t quota = read_number(directory, version_2 ? "cpu.max" : "cpu.cfs_quota_us", false);
    uint64_t period = quota ? read_number(directory, version_2 ? "cpu.max" : "cpu.cfs_period_us", version_2) : 0;
    return period ? (unsigned)tsr_min((quota + period - 1) / period, TSR_NO_CPU_QUOTA) : TSR_NO_CPU_QUOTA;
}

static bool lists_cpu(const char *list) {
    for (const char *at = list; (at = strstr(at, "cpu")); at++)
        if ((at == list || at[-1] == ',') && (at[3] == ',' || at[3] == '\0'))
            return true;
    return false;
}

/* Lines are "id:controllers:group". Version 2 lists no controllers. */
static bool find_group(const char *root, bool version_2, char group[PATH_MAX]) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    char *line = NULL;
    bool found = false;
    for (size_t capacity = 0; !found && getline(&line, &capacity, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        found = rest && (version_2 ? !*controllers : lists_cpu(controllers)) &&
                snprintf(group, PATH_MAX, "%.*s", (int)strcspn(rest, "\n"), rest) < PATH_MAX;
    }
    free(line);
    (void)fclose(file);
    return found;
}

/* The kernel writes a space or a backslash in a mount's paths as a backslash and three octal digits. */
static char *unescape(char *text) {
    char *out = text;
    for (const char *in = text; *in; out++) {
        bool escaped = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(escaped ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : in[0]);
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return text;
}

/* A mount shows the groups from `top` down. In a container, that is as a rule the container's own group. */
static unsigned quota_in_mount(const char *root, const char *mount_point, const char *top, bool version_2) {
    char group[PATH_MAX], directory[PATH_MAX];
    size_t top_size = strcmp(top, "/") == 0 ? 0 : strlen(top), least = strlen(root) + strlen(mount_point);
    if (!find_group(root, version_2, group) || strncmp(group, top, top_size) != 0)
        return TSR_NO_CPU_QUOTA;
    const char *below = group + top_size;
    bool outside = (*below && *below != '/') || strcmp(below, "/..") == 0 || strncmp(below, "/../", 4) == 0;
    if (outside || snprintf(directory, sizeof directory, "%s%s%s", root, mount_point, below) >= (int)sizeof directory)
        return TSR_NO_CPU_QUOTA;
    unsigned quota = quota_of_group(directory, version_2);
    for (char *slash; (slash = strrchr(directory + least, '/'));) {
        *slash = '\0';
        quota = (unsigned)tsr_min(quota, quota_of_group(directory, version_2));
    }
    return quota;
}

/* Lines are "id parent device top mount-point ... - type source options". */
static unsigned quota_in_line(const char *root, char *line) {
    char *rest = strstr(line, " - "), *fields[5];
    if (!rest)
        return TSR_NO_CPU_QUOTA;
    *rest = '\0';
    rest += strlen(" - ");
    const char *type = strsep(&rest, " ");
    strsep(&rest, " ");
    const char *options = strsep(&rest, "\n");
    for (size_t i = 0; i < TSR_COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    bool version_2 = strcmp(type, "cgroup2") == 0;
    if (!fields[4] || !(version_2 || (strcmp(type, "cgroup") == 0 && options && lists_cpu(options))))
        return TSR_NO_CPU_QUOTA;
    return quota_in_mount(root, unescape(fields[4]), unescape(fields[3]), version_2);
}

unsigned tsr_read_cpu_quota(const char *root) {
    unsigned quota = TSR_NO_CPU_QUOTA;
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts)
        return quota;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
        quota = (unsigned)tsr_min(quota, quota_in_line(root, line));
    free(line);
    (void)fclose(mounts);
    return quota;
}

/* No lock, which a fork could leave held: at worst two threads both read the files. */
unsigned tsr_cpu_quota(void) {
    static atomic_uint quota;
    static _Atomic int64_t good_until;
    int64_t now = tsr_now_ns();
    if (now >= atomic_load(&good_until)) {
        atomic_store(&quota, tsr_read_cpu_quota(""));
        atomic_store(&good_until, now + REREAD_NS);
    }
    return atomic_load(&quota);
}
