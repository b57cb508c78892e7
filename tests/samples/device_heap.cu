// One kernel builds linked lists with malloc, and another walks and frees them.
#include "sample.h"

struct Node {
    int value;
    Node *next;
};

__global__ void build(Node **lists) {
    for (int k = 1; k <= threadIdx.x % 9; k++) {
        Node *node = static_cast<Node *>(malloc(sizeof(Node)));
        *node = {k * int(threadIdx.x), lists[threadIdx.x]};
        lists[threadIdx.x] = node;
    }
}

__global__ void consume(Node **lists, int *sums) {
    while (Node *node = lists[threadIdx.x]) {
        sums[threadIdx.x] += node->value;
        lists[threadIdx.x] = node->next;
        free(node);
    }
}

int main() {
    const int n = 100;
    std::vector<int> wanted(n);
    for (int i = 0; i < n; i++) wanted[i] = i * (i % 9) * (i % 9 + 1) / 2;

    Device<Node *> lists(n);
    Device<int> sums(n);
    build<<<1, n>>>(lists);
    consume<<<1, n>>>(lists, sums);
    SAME(sums.read(), wanted);
    return passed();
}
