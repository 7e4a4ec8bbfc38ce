// What Debian's current drivers take from glibc and libstdc++, and Debian 12's lack.

#define _DEFAULT_SOURCE
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

// glibc 2.38 renamed these for C23, whose only change to them is to accept a `0b` prefix.
long __isoc23_strtol(const char *text, char **end, int base) {
    return strtol(text, end, base);
}

unsigned long __isoc23_strtoul(const char *text, char **end, int base) {
    return strtoul(text, end, base);
}

long long __isoc23_strtoll(const char *text, char **end, int base) {
    return strtoll(text, end, base);
}

unsigned long long __isoc23_strtoull(const char *text, char **end, int base) {
    return strtoull(text, end, base);
}

intmax_t __isoc23_strtoimax(const char *text, char **end, int base) {
    return strtoimax(text, end, base);
}

uintmax_t __isoc23_strtoumax(const char *text, char **end, int base) {
    return strtoumax(text, end, base);
}

long __isoc23_wcstol(const wchar_t *text, wchar_t **end, int base) {
    return wcstol(text, end, base);
}

#define SCAN(call)                  \
    va_list results;                \
    va_start(results, format);      \
    int count = call;               \
    va_end(results);                \
    return count

int __isoc23_scanf(const char *format, ...) {
    SCAN(vscanf(format, results));
}

int __isoc23_sscanf(const char *text, const char *format, ...) {
    SCAN(vsscanf(text, format, results));
}

int __isoc23_fscanf(FILE *file, const char *format, ...) {
    SCAN(vfscanf(file, format, results));
}

// `std::string::_M_replace_cold`, from GCC 13: replaces the `old` characters at `at`, which `tail`
// more follow, by `new` characters that lie in the same string. The string has room for them.
void _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm(
    void *string, char *at, size_t old, const char *text, size_t new, size_t tail) {
    (void)string;
    char *copy = malloc(new + 1);
    if (!copy) abort();
    memcpy(copy, text, new);
    memmove(at + new, at + old, tail);
    memcpy(at, copy, new);
    free(copy);
}

// `std::__detail::__wait_impl` and `__notify_impl`, from GCC 16, are `std::atomic::wait` and `notify`
// for 32 bits. Other sizes call a third function as well, whose absence fails the installation.
struct wait_arguments {
    uint32_t flags, order;
    uint64_t old;
};

struct wait_result {
    uint64_t value;
    unsigned char flags;
};

struct wait_result _ZNSt8__detail11__wait_implEPKvRNS_16__wait_args_baseE(
    const uint32_t *word, const struct wait_arguments *arguments) {
    uint32_t old = (uint32_t)arguments->old;
    while (__atomic_load_n(word, __ATOMIC_SEQ_CST) == old)
        syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, old, NULL);
    // Without a flag, the caller reads the new value itself.
    return (struct wait_result){0, 0};
}

void _ZNSt8__detail13__notify_implEPKvbRKNS_16__wait_args_baseE(const uint32_t *word, bool all) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, all ? INT_MAX : 1);
}

// Code from GCC 14 calls this when an exception reaches a `noexcept` function.
void __cxa_call_terminate(void *exception) {
    (void)exception;
    abort();
}

// Code from GCC 13 expects libstdc++ to construct `std::cout` and `std::cerr` as it loads, and
// names `std::ios_base_library_init` to say so. Before that, each library constructed them itself,
// with a `std::ios_base::Init`.
void _ZSt21ios_base_library_initv(void) {}

void _ZNSt8ios_base4InitC1Ev(void *init);

__attribute__((constructor)) static void construct_standard_streams(void) {
    static char init;
    _ZNSt8ios_base4InitC1Ev(&init);
}
