// What the two halves of a program with relocatable device code share.
#pragma once

struct Pair {
    float weight;
    char tag;
    double values[3];
};

struct Shape {
    __device__ virtual int area(int side) const = 0;
};

extern __device__ int calls;
extern __constant__ int offset;

__device__ Pair scaled(Pair pair, int index);
__device__ const Shape *shape(int which);

// Both halves instantiate this, so the linker must choose one.
template <class T> __device__ __noinline__ T twice(T value) { return value + value; }
