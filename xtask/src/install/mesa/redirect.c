// Mesa opens its library of OpenCL C functions below /usr/lib/clc, and no setting changes that.
// Once preloaded, this has it open the copy below FOLDER instead.

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char FIXED[] = "/usr/lib/clc/";

int open64(const char *path, int flags, ...) {
    mode_t mode = 0;
    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        va_end(rest);
    }
    char moved[PATH_MAX];
    if (strncmp(path, FIXED, strlen(FIXED)) == 0) {
        snprintf(moved, sizeof moved, "%s%s", FOLDER, path);
        path = moved;
    }
    return openat64(AT_FDCWD, path, flags, mode);
}
