// Does to the driver what NVIDIA's closed libraries do. The argument is a cubin without PTX.
#include <cuda.h>

#include <cstdio>
#include <initializer_list>

int main(int, char **argv) {
    const CUuuid tools = {{'\x21', '\x31', '\x8c', '\x60', '\x97', '\x14', '\x32', '\x48', '\x8c', '\xa6', '\x41', '\xff',
                           '\x73', '\x24', '\xc8', '\xf2'}};
    const CUuuid unknown = {{1}};
    const void *table;
    CUlibrary library;
    cuInit(0);
    printf("%d", cuGetExportTable(&table, &unknown));
    printf(" %d", cuGetExportTable(&table, &tools));
    // They call far beyond the size that the table declares.
    for (int slot : {4, 39, 51})
        printf(" %d", static_cast<CUresult (*const *)()>(table)[slot]());
    printf(" %d\n", cuLibraryLoadFromFile(&library, argv[1], nullptr, nullptr, 0, nullptr, nullptr, 0));
}
