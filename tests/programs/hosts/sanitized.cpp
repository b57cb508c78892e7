// Built with AddressSanitizer. With an argument, it ends in a fault of its own.
#include <cstdio>

extern "C" int answer();
extern "C" void fault();

int main(int count, char **) {
    if (answer() != 42) return 2;
    fault();
    puts("ok");
    fflush(stdout);
    int *volatile nowhere = nullptr;
    return count > 1 ? *nowhere : 0;
}
