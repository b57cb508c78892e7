// Starts the command line in the variable CHILD, which leads to this program again, and kills it. Says whether the
// second copy of this program, which is its child, ends too.
#include <windows.h>

#include <cstdio>

constexpr DWORD PATIENCE = 30000;

int victim() {
    // Its parent puts it in a job just after it has started.
    BOOL is_in_job = FALSE;
    for (DWORD waited = 0; !is_in_job && waited < PATIENCE; waited += 10) {
        Sleep(10);
        IsProcessInJob(GetCurrentProcess(), nullptr, &is_in_job);
    }
    DWORD id = GetCurrentProcessId(), bytes;
    WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), &id, sizeof id, &bytes, nullptr);
    Sleep(2 * PATIENCE);
    return 0;
}

int main() {
    static wchar_t line[1 << 15];
    if (!GetEnvironmentVariableW(L"CHILD", line, ARRAYSIZE(line))) return victim();
    SetEnvironmentVariableW(L"CHILD", nullptr);

    SECURITY_ATTRIBUTES inherited = {sizeof inherited, nullptr, TRUE};
    STARTUPINFOW startup = {sizeof startup};
    startup.dwFlags = STARTF_USESTDHANDLES;
    HANDLE pipe;
    PROCESS_INFORMATION child;
    if (!CreatePipe(&pipe, &startup.hStdOutput, &inherited, 0)) return 1;
    if (!CreateProcessW(nullptr, line, nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup, &child)) return 2;
    CloseHandle(startup.hStdOutput);

    DWORD id, bytes;
    if (!ReadFile(pipe, &id, sizeof id, &bytes, nullptr)) return 3;
    HANDLE grandchild = OpenProcess(SYNCHRONIZE, FALSE, id);
    if (WaitForSingleObject(grandchild, 0) != WAIT_TIMEOUT) return 4;
    TerminateProcess(child.hProcess, 1);
    puts(WaitForSingleObject(grandchild, PATIENCE) == WAIT_OBJECT_0 ? "ended" : "lives");
}
