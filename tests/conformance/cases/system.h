// What the runner and the cases need from the operating system. `../systems` has a file for each.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

// Whole pages that hold zeros.
void *map_pages(size_t bytes);
void unmap_pages(void *start, size_t bytes);

// Unbuffered, so that nothing is lost in a crash.
void print(const std::string &text);

// Zeros that this process shares with its workers. It is called once, before there is a worker.
void *shared_with_workers(size_t bytes);

enum class Ending { Finished, Crashed, Hung };

// Has a new process run `work`, and waits for it. Where there is no `fork` that process starts afresh, and runs `work`
// when it gets to this call.
Ending run_in_worker(const std::function<void()> &work);

// The worker counts as hung if it does not call this again in time.
void allow_seconds(int seconds);
