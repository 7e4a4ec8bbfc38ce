// What Debian's current Level Zero loader takes from glibc and libstdc++, and Debian 12's lack.

#include <stdlib.h>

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
