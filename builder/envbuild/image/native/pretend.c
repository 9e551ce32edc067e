/* Preloaded into Debian's maintainer scripts. It stops their clock, and lets them believe that they can
 * use other users, although the sandbox has only one. Owners that they give are written to OWNERS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

time_t time(time_t *out) { return out ? (*out = EPOCH) : EPOCH; }

int gettimeofday(struct timeval *now, void *zone) {
    *now = (struct timeval){EPOCH, 0};
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) {
        *now = (struct timespec){EPOCH, 0};
        return 0;
    }
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    return real(clock, now);
}

int fchown(int file, uid_t user, gid_t group) {
    char link[64], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, sizeof path);
    int log = open(OWNERS, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (length > 0) dprintf(log, "%d %d %.*s%c", (int)user, (int)group, (int)length, path, 0);
    close(log);
    return 0;
}

int fchownat(int folder, const char *path, uid_t user, gid_t group, int flags) {
    if (!*path && flags & AT_EMPTY_PATH) return fchown(folder, user, group);
    int file = openat(folder, path, O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
    if (file < 0) return -1;
    fchown(file, user, group);
    return close(file);
}

int chown(const char *path, uid_t user, gid_t group) { return fchownat(AT_FDCWD, path, user, group, 0); }

int lchown(const char *path, uid_t user, gid_t group) {
    return fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}

int setuid(uid_t user) { return 0; }
int seteuid(uid_t user) { return 0; }
int setreuid(uid_t real, uid_t effective) { return 0; }
int setresuid(uid_t real, uid_t effective, uid_t saved) { return 0; }
int setgid(gid_t group) { return 0; }
int setegid(gid_t group) { return 0; }
int setregid(gid_t real, gid_t effective) { return 0; }
int setresgid(gid_t real, gid_t effective, gid_t saved) { return 0; }
int setgroups(size_t count, const gid_t *groups) { return 0; }
int initgroups(const char *user, gid_t group) { return 0; }
