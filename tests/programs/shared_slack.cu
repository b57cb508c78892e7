// Reads the word of shared memory at the given offset, in a block that asked for 28 bytes, and prints the error code.
#include <cstdio>
#include <cstdlib>

__global__ void read_word(int offset, int *word) {
    extern __shared__ volatile int words[];
    *word = words[offset / 4];
}

int main(int, char **argv) {
    int *word;
    cudaMalloc(&word, sizeof *word);
    read_word<<<1, 1, 28>>>(atoi(argv[1]), word);
    printf("%d", cudaDeviceSynchronize());
}
