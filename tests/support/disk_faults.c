// Preloaded, it makes the paths that start with $FAULT_PATH fail as the file $FAULT_FILE says:
//
//   full        writes fail with ENOSPC
//   read-only   whatever would change something fails with EROFS
//   outage      listing a folder fails with EIO
//   hold        a read that reaches the end of its file creates $FAULT_FILE.held, and waits
//   stir        listing a folder changes the date of its clip0000.csv, as a distant writer would
//   kill N      the process kills itself in place of its Nth call
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum Call { LOOK, LIST, CHANGE, WRITE, END };

static int is_fault(const char *name, int *number) {
    char text[64] = "";
    int file = syscall(SYS_openat, AT_FDCWD, getenv("FAULT_FILE"), O_RDONLY);
    if (file < 0) return 0;
    syscall(SYS_read, file, text, sizeof text - 1);
    close(file);
    if (number) *number = atoi(text + strlen(name));
    return strncmp(text, name, strlen(name)) == 0;
}

static int fails(const char *path, enum Call call) {
    static _Atomic int calls;
    const char *faulty = getenv("FAULT_PATH");
    int last;
    if (strncmp(path, faulty, strlen(faulty)) != 0) return 0;
    if (is_fault("kill", &last) && ++calls == last) kill(getpid(), SIGKILL);
    if (call == END && is_fault("hold", NULL)) {
        char held[4096];
        snprintf(held, sizeof held, "%s.held", getenv("FAULT_FILE"));
        close(creat(held, 0600));
        while (is_fault("hold", NULL)) usleep(5000);
    }
    if (call == LIST && is_fault("stir", NULL)) {
        char file[4096];
        snprintf(file, sizeof file, "%s/clip0000.csv", path);
        utimensat(AT_FDCWD, file, NULL, 0);
    }
    if (call == WRITE && is_fault("full", NULL)) return errno = ENOSPC;
    if ((call == WRITE || call == CHANGE) && is_fault("read-only", NULL)) return errno = EROFS;
    if (call == LIST && is_fault("outage", NULL)) return errno = EIO;
    return 0;
}

static int fails_at(int file, enum Call call) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && fails(path, call);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return fails(path, flags & O_ACCMODE ? CHANGE : LOOK) ? -1 : REAL(open64)(path, flags, mode);
}

ssize_t read(int file, void *into, size_t bytes) {
    ssize_t found = REAL(read)(file, into, bytes);
    return found == 0 && fails_at(file, END) ? -1 : found;
}

ssize_t write(int file, const void *from, size_t bytes) {
    return fails_at(file, WRITE) ? -1 : REAL(write)(file, from, bytes);
}

ssize_t pwrite64(int file, const void *from, size_t bytes, off64_t at) {
    return fails_at(file, WRITE) ? -1 : REAL(pwrite64)(file, from, bytes, at);
}

int rename(const char *from, const char *to) {
    return fails(to, CHANGE) ? -1 : REAL(rename)(from, to);
}

int fsync(int file) { return fails_at(file, WRITE) ? -1 : REAL(fsync)(file); }
int flock(int file, int how) { return fails_at(file, LOOK) ? -1 : REAL(flock)(file, how); }
int unlink(const char *path) { return fails(path, CHANGE) ? -1 : REAL(unlink)(path); }
int mkdir(const char *path, mode_t mode) { return fails(path, CHANGE) ? -1 : REAL(mkdir)(path, mode); }
DIR *opendir(const char *path) { return fails(path, LIST) ? NULL : REAL(opendir)(path); }
