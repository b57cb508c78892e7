// What the kernels in kernels.cu must give, and the fatbin that holds them, which the macro FATBIN names.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), exit(2)))
#define CHECK(call) REQUIRE((call) == 0)

// In the section where nvcc would put it.
asm(".section .nv_fatb, \"dr\"\n.balign 8\nfatbin: .incbin \"" FATBIN "\"\n.text");
extern "C" const char fatbin[];

constexpr int BLOCK = 64, BLOCKS = 5, COUNT = BLOCK * BLOCKS;
constexpr size_t BYTES = COUNT * sizeof(int);

inline std::vector<int> input() {
    std::vector<int> values;
    for (int i = 0; i < COUNT; i++) values.push_back(i * 7919 % 1009);
    return values;
}

inline int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

// The output of each kernel, which starts as zeros.
inline std::map<std::string, std::vector<int>> expected() {
    std::map<std::string, std::vector<int>> outputs = {{"histogram", std::vector<int>(COUNT)}};
    const auto in = input();
    for (int i = 0; i < COUNT; i++) {
        outputs["scale"].push_back(3 * in[i] + 1);
        outputs["reverse_block"].push_back(in[i ^ (BLOCK - 1)]);
        outputs["sum_warp"].push_back(std::accumulate(&in[i & ~31], &in[i | 31] + 1, 0));
        outputs["histogram"][in[i] % 16]++;
        outputs["square_root"].push_back(int(1000 * std::sqrt(in[i])));
        outputs["recurse"].push_back(fibonacci(in[i] % 10));
        outputs["use_heap"].push_back(2 * in[i]);
    }
    return outputs;
}
