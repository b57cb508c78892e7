// bcryptprimitives.dll for a Wine that lacks it. Rust's standard library imports this one function.
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(void *buffer, ULONG bytes);

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *buffer, SIZE_T bytes) { return SystemFunction036(buffer, bytes); }
