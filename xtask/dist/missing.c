// The system calls that we use and that glibc 2.17 has no function for.

#include <asm/unistd.h>
#include <unistd.h>

__attribute__((visibility("hidden"))) int memfd_create(const char *name, unsigned flags) {
    return syscall(__NR_memfd_create, name, flags);
}
