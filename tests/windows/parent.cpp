// Starts the command line in the variable CHILD, and exits as that does. Without the variable, it copies its own
// command line and its input to its output, and exits with a status that needs all 32 bits.
#include <windows.h>

#include <cstdio>

int main() {
    static wchar_t line[1 << 15];
    if (!GetEnvironmentVariableW(L"CHILD", line, ARRAYSIZE(line))) {
        static char text[1 << 15];
        WideCharToMultiByte(CP_UTF8, 0, GetCommandLineW(), -1, text, sizeof text, nullptr, nullptr);
        puts(text);
        for (int letter; (letter = getchar()) != EOF;) putchar(letter);
        return 0x40001234;
    }
    STARTUPINFOW startup = {sizeof startup};
    PROCESS_INFORMATION child;
    DWORD status = 3;
    SetEnvironmentVariableW(L"CHILD", nullptr);
    if (CreateProcessW(nullptr, line, nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup, &child))
        WaitForSingleObject(child.hProcess, INFINITE), GetExitCodeProcess(child.hProcess, &status);
    printf("status %lx\n", status);
    return status;
}
