// Runs the cases of one area on whichever libcuda.so.1 the process was given, and prints the transcript.
//
//     LD_PRELOAD=/path/to/libcuda.so.1 runner AREA [CASE]
//
// This process never initialises the driver. Worker processes run the cases, each case on a new thread so
// that it inherits no context stack. A worker serves many cases, as a real context takes a third of a second to
// make, and is replaced when it crashes, hangs or is left unwell, and around a case that wants its own process.

#include "harness.h"
#include "system.h"

namespace {

constexpr int SECONDS_PER_CASE = 30;

struct Case {
    std::string area, name;
    Start start;
    void (*run)();
};

struct PreparationFailed {};

std::vector<Case> &all_cases() {
    static std::vector<Case> cases;
    return cases;
}

// Shared with the workers.
struct Progress {
    size_t next_case;
    bool question_is_open;
} *progress;

const char *name_of(CUresult result) {
    const char *name = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS) return "an unnamed error";
    return name + strlen(result == CUDA_SUCCESS ? "CUDA_" : "CUDA_ERROR_");
}

void say(const std::string &text) {
    if (!progress->question_is_open) ask("(afterwards)");
    print(text + "\n");
    progress->question_is_open = false;
}

// Returns whether the process is fit for another case.
bool run_case(const Case &next) {
    print("\n[" + next.name + "]\n");
    allow_seconds(SECONDS_PER_CASE);
    bool is_fit = false;
    on_new_thread([&] {
        static CUcontext primary;
        if (next.start != Start::Bare) OK(cuInit(0));
        if (next.start == Start::Shared || next.start == Start::Alone) {
            if (!primary) OK(cuDevicePrimaryCtxRetain(&primary, 0));
            OK(cuCtxSetCurrent(primary));
        }
        next.run();
        is_fit = next.start == Start::Shared && !cuCtxSetCurrent(primary) && !cuCtxSynchronize();
    });
    return is_fit;
}

void work(const std::vector<Case> &cases) {
    while (run_case(cases[progress->next_case++]))
        if (progress->next_case == cases.size() || cases[progress->next_case].start != Start::Shared) break;
}

} // namespace

bool enlist(const char *file, const char *name, Start start, void (*run)()) {
    std::string area = file;
    area.erase(0, area.rfind('/') + 1).erase(area.rfind('.'));
    all_cases().push_back({area, name, start, run});
    return true;
}

void ask(const char *question) {
    print(std::string(question) + " -> ");
    progress->question_is_open = true;
}

CUresult answer(CUresult result) { return say(name_of(result)), result; }
void answer(long long value) { say(std::to_string(value)); }
void answer(const char *text) { say(text ? '"' + std::string(text) + '"' : "null"); }

void answer_bytes(const void *bytes, size_t count) {
    std::string text;
    for (size_t i = 0; i < count; i++) {
        char digits[4];
        snprintf(digits, sizeof digits, i && i % 4 == 0 ? " %02x" : "%02x", static_cast<const uint8_t *>(bytes)[i]);
        text += digits;
    }
    say(text);
}

void require(const char *call, CUresult result) {
    if (result == CUDA_SUCCESS) return;
    ask((std::string("PREPARATION ") + call).c_str());
    answer(result);
    throw PreparationFailed();
}

void on_new_thread(std::function<void()> body) {
    std::thread([&] {
        try {
            body();
        } catch (PreparationFailed) {
            // The transcript already says so.
        }
    }).join();
}

int main(int count, char **arguments) {
    std::vector<Case> cases;
    for (const Case &known : all_cases())
        if (count > 1 && known.area == arguments[1] && (count == 2 || known.name == arguments[2]))
            cases.push_back(known);
    if (cases.empty()) return fprintf(stderr, "no such case; usage: %s AREA [CASE]\n", arguments[0]), 2;

    progress = (Progress *)shared_with_workers(sizeof *progress);
    while (progress->next_case < cases.size()) {
        Ending ending = run_in_worker([&] { work(cases); });
        if (ending != Ending::Finished) say(ending == Ending::Hung ? "HANG" : "CRASH");
    }
}
