// One launch whose sizes and parameters are all different, for a test that reads the dispatch packet.
struct Pair {
    int first, second;
};

extern "C" __global__ void odd(unsigned char byte, short half, double real, Pair pair) {
    __shared__ volatile char fixed[1000];
    fixed[threadIdx.x] = byte + half + real + pair.first + pair.second + gridDim.x;
}

int main() {
    odd<<<dim3(5, 3, 2), dim3(7, 4, 3), 5000>>>(0xab, 0x1234, 1.5, {1, 2});
    return cudaDeviceSynchronize();
}
