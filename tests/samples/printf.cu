// A kernel's printf writes what the host's does, by the time the device has been synchronised.
#include "sample.h"

#include <algorithm>
#include <string>
#include <unistd.h>

#define LINE(i)                                                                                                        \
    "%02d|%-6s|%c|%+.3f|%10.2e|%#x|%lld|%u|%g|100%%\n", i, i % 2 ? "odd" : "even", 'a' + i % 26, i / 7.0f, i * 1234.5, \
        i * 255, -(1ll << 40) * i, 4000000000u + i, i * 0.25

__global__ void speak() {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i % 3 != 1) printf(LINE(i));
}

int main() {
    FILE *capture = tmpfile();
    int terminal = dup(STDOUT_FILENO);
    REQUIRE(capture && dup2(fileno(capture), STDOUT_FILENO) >= 0);
    speak<<<2, 40>>>();
    CHECK(cudaDeviceSynchronize());
    fflush(stdout);
    REQUIRE(dup2(terminal, STDOUT_FILENO) >= 0);

    std::vector<std::string> lines;
    char line[200];
    for (rewind(capture); fgets(line, sizeof line, capture);) lines.push_back(line);
    std::sort(lines.begin(), lines.end());

    size_t seen = 0;
    for (int i = 0; i < 80; i++) {
        if (i % 3 == 1) continue;
        snprintf(line, sizeof line, LINE(i));
        REQUIRE(seen < lines.size());
        if (lines[seen++] != line) FAIL("got %swanted %s", lines[seen - 1].c_str(), line);
    }
    REQUIRE(seen == lines.size());
    return passed();
}
