#include "../cases/system.h"

#include <windows.h>

#include <cstdio>

// The variable by which a worker finds the shared memory, and knows that it is one.
static const char SHARED[] = "CONFORMANCE_SHARED";
static const DWORD HUNG = 124;
static bool is_worker;

void *map_pages(size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
void unmap_pages(void *start, size_t bytes) { VirtualFree(start, bytes, MEM_DECOMMIT); }

void print(const std::string &text) {
    DWORD written;
    WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), text.data(), text.size(), &written, nullptr);
}

void *shared_with_workers(size_t bytes) {
    is_worker = getenv(SHARED);
    std::string name = is_worker ? getenv(SHARED) : "conformance-" + std::to_string(GetCurrentProcessId());
    SetEnvironmentVariableA(SHARED, name.c_str());
    HANDLE memory = CreateFileMappingA(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0, bytes, name.c_str());
    return MapViewOfFile(memory, FILE_MAP_WRITE, 0, 0, bytes);
}

void allow_seconds(int seconds) {
    static HANDLE timer;
    if (timer) DeleteTimerQueueTimer(nullptr, timer, nullptr);
    auto give_up = [](void *, BOOLEAN) { TerminateProcess(GetCurrentProcess(), HUNG); };
    CreateTimerQueueTimer(&timer, nullptr, give_up, nullptr, 1000 * seconds, 0, 0);
}

Ending run_in_worker(const std::function<void()> &work) {
    if (is_worker) work(), TerminateProcess(GetCurrentProcess(), 0);
    STARTUPINFOA startup = {sizeof startup};
    PROCESS_INFORMATION worker;
    DWORD status;
    if (!CreateProcessA(nullptr, GetCommandLineA(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup, &worker))
        fprintf(stderr, "cannot run a worker: error %lu\n", GetLastError()), exit(2);
    WaitForSingleObject(worker.hProcess, INFINITE);
    GetExitCodeProcess(worker.hProcess, &status);
    CloseHandle(worker.hThread), CloseHandle(worker.hProcess);
    return status == 0 ? Ending::Finished : status == HUNG ? Ending::Hung : Ending::Crashed;
}
