#include "../cases/system.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void *map(size_t bytes, int sharing) {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
}

void *map_pages(size_t bytes) { return map(bytes, MAP_PRIVATE); }
void unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }
void print(const std::string &text) { dprintf(STDOUT_FILENO, "%s", text.c_str()); }
void *shared_with_workers(size_t bytes) { return map(bytes, MAP_SHARED); }
void allow_seconds(int seconds) { alarm(seconds); }

Ending run_in_worker(const std::function<void()> &work) {
    rlimit no_core_files = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core_files);
    pid_t worker = fork();
    if (worker == 0) work(), _exit(0);
    int status;
    if (worker < 0 || waitpid(worker, &status, 0) < 0) perror("cannot run a worker"), exit(2);
    if (status == 0) return Ending::Finished;
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? Ending::Hung : Ending::Crashed;
}
