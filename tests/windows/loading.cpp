// Linked in place of an import library: loads the driver at the start, in the way that the variable LOADING names.
#include <windows.h>

#include <cstdio>
#include <string>

#define ENTRY_POINT(name)                                                                                              \
    FARPROC address_of_##name;                                                                                         \
    extern "C" __attribute__((naked)) void name() { asm("jmp *address_of_" #name "(%rip)"); }
#include "entry_points.h"
#undef ENTRY_POINT

static HMODULE load(const std::string &way) {
    char system[MAX_PATH];
    GetSystemDirectoryA(system, MAX_PATH);
    if (way == "name") return LoadLibraryA("nvcuda.dll");
    if (way == "system32") return LoadLibraryExW(L"nvcuda.dll", nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
    if (way == "path") return LoadLibraryA((std::string(system) + "\\NVCUDA.DLL").c_str());
    return nullptr;
}

__attribute__((constructor(101))) static void bind() {
    const char *way = getenv("LOADING");
    HMODULE driver = load(way ? way : "");
    if (!driver) fprintf(stderr, "no driver: error %lu\n", GetLastError()), exit(3);
#define ENTRY_POINT(name) address_of_##name = GetProcAddress(driver, #name);
#include "entry_points.h"
}
