// For LD_PRELOAD: a file under $STANDIN_ROOT/proc is read in place of the one under /proc.
//
// So a test can put a process in a cgroup or a PID namespace of its own making, with no privilege.

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *replaced(const char *path, char other[PATH_MAX]) {
    struct stat found;
    if (strncmp(path, "/proc/", 6)) return path;
    snprintf(other, PATH_MAX, "%s%s", getenv("STANDIN_ROOT"), path);
    return lstat(other, &found) || S_ISDIR(found.st_mode) ? path : other;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    char other[PATH_MAX];
    return openat64(AT_FDCWD, replaced(path, other), flags, mode);
}

ssize_t readlink(const char *path, char *target, size_t length) {
    char other[PATH_MAX];
    return readlinkat(AT_FDCWD, replaced(path, other), target, length);
}
