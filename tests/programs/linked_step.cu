// What run_time_compilers.cpp links with, in several forms.
extern "C" __device__ int step(int value) { return 3 * value + 1; }
