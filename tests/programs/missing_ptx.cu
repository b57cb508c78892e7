// Built as machine code alone, and linked into a program that never launches it.
__global__ void unused(int *out) { *out = 1; }
