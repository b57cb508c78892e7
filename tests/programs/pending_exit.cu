// Ends without waiting for its kernel.
__global__ void store(int *word) { *word = 7; }

int main() {
    int *word;
    cudaMalloc(&word, sizeof *word);
    store<<<1, 1>>>(word);
    return cudaGetLastError();
}
