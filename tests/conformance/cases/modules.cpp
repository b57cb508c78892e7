// Modules, libraries, linking and what functions say about themselves.

#include "harness.h"

#include <unistd.h>

static const std::string HEADER = ".version 7.0\n.target sm_75\n.address_size 64\n";

static CUmodule loaded;
static CUresult load(const std::string &text) { return cuModuleLoadData(&loaded, text.c_str()); }

static CUlibrary library() {
    CUlibrary made;
    OK(cuLibraryLoadData(&made, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    return made;
}

static CUkernel library_kernel(const char *name, CUlibrary from = library()) {
    CUkernel found;
    OK(cuLibraryGetKernel(&found, from, name));
    return found;
}

static int attribute(CUfunction of, CUfunction_attribute which) {
    int value;
    OK(cuFuncGetAttribute(&value, which, of));
    return value;
}

struct File {
    char path[32] = "/tmp/conformance-XXXXXX";
    explicit File(const char *text) {
        int file = mkstemp(path);
        dprintf(file, "%s", text), close(file);
    }
    ~File() { unlink(path); }
};

struct Link {
    CUlinkState state;
    void *image;
    size_t size;
    Link() { OK(cuLinkCreate(0, nullptr, nullptr, &state)); }
    CUresult add(const std::string &text) {
        return cuLinkAddData(state, CU_JIT_INPUT_PTX, (void *)text.c_str(), text.size() + 1, "part", 0, nullptr,
                             nullptr);
    }
    CUresult complete() { return cuLinkComplete(state, &image, &size); }
};

static const std::string CALLER =
    HEADER + ".extern .func (.param .b32 r) seven();\n"
             ".visible .entry k(.param .u64 p) { .reg .b64 %a; .reg .b32 %r; .param .b32 r; call (r), seven, ();\n"
             "ld.param.b32 %r, [r]; ld.param.u64 %a, [p]; st.global.u32 [%a], %r; ret; }";
static const std::string CALLEE = HEADER + ".visible .func (.param .b32 r) seven() { st.param.b32 [r], 7; ret; }";

CASE(load_and_unload) {
    CALL(cuModuleLoadData(&m, PTX));
    CALL(cuModuleUnload(m));
}
CASE(load_null) {
    CALL(cuModuleLoadData(&m, 0));
    CALL(cuModuleLoadData(0, PTX));
    CALL(cuModuleLoadFatBinary(&m, 0));
}
CASE(load_text_that_is_not_ptx) {
    CALL(load(""));
    CALL(load("hello, this is no kernel at all"));
}
CASE(load_header_alone) {
    CALL(load(HEADER));
    CALL(cuModuleGetFunctionCount(&u, loaded));
    SHOW(u);
}
CASE(load_after_comments) { CALL(load("\n  // one\n/* two */\n" + HEADER)); }
CASE(load_syntax_error) { CALL(load(HEADER + ".visible .entry k( { ret; }")); }
CASE(load_unknown_instruction) { CALL(load(HEADER + ".visible .entry k() { frobnicate; }")); }
CASE(load_undeclared_register) { CALL(load(HEADER + ".visible .entry k() { mov.u32 %r, 1; }")); }
CASE(load_duplicate_kernel) { CALL(load(HEADER + ".visible .entry k() { ret; } .visible .entry k() { ret; }")); }
CASE(load_unresolved_call) { CALL(load(CALLER)); }
CASE(load_future_version) { CALL(load(".version 99.0\n.target sm_75\n.address_size 64\n")); }
CASE(load_old_target) { CALL(load(".version 3.0\n.target sm_20\n.address_size 64\n.entry k() { ret; }")); }
CASE(load_unknown_target) { CALL(load(".version 7.0\n.target sm_999\n.address_size 64\n")); }
CASE(load_without_target) { CALL(load(".version 7.0\n.visible .entry k() { ret; }")); }
CASE(load_ptx_as_fat_binary) { CALL(cuModuleLoadFatBinary(&m, PTX)); }
CASE(load_file) {
    CALL(cuModuleLoad(&m, File(PTX).path));
    CALL(cuModuleGetFunction(&f, m, "add"));
}
CASE(load_bad_files) {
    CALL(cuModuleLoad(&m, "/nonexistent.ptx"));
    CALL(cuModuleLoad(&m, File("").path));
    CALL(cuModuleLoad(&m, File("junk").path));
    CALL(cuModuleLoad(&m, 0));
}
CASE(image_is_copied) {
    std::string text = PTX;
    OK(load(text));
    text.assign(text.size(), 'x');
    CALL(cuModuleGetFunction(&f, loaded, "nothing"));
    CALL(launch(f, 0, 1));
}
CASE(error_log) {
    char log[512] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, Any(512)};
    CALL(cuModuleLoadDataEx(&m, (HEADER + "junk").c_str(), 2, options, values));
    SHOW(log[0] != 0);
    SHOW(size_t(values[1]) - strlen(log));
}
CASE(short_error_log) {
    char log[] = "xxxxxxxxxxxx";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, Any(8)};
    CALL(cuModuleLoadDataEx(&m, (HEADER + "junk").c_str(), 2, options, values));
    SHOW(strlen(log));
    TEXT(log + 8);
}
CASE(logs_of_success) {
    char log[512] = "x";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, Any(512)};
    CALL(cuModuleLoadDataEx(&m, PTX, 2, options, values));
    TEXT(log);
    SHOW(values[1]);
}
CASE(tuning_options) {
    CUjit_option options[] = {CU_JIT_MAX_REGISTERS, CU_JIT_OPTIMIZATION_LEVEL, CU_JIT_TARGET_FROM_CUCONTEXT,
                              CU_JIT_GENERATE_LINE_INFO};
    void *values[] = {Any(32), Any(3), 0, Any(1)};
    CALL(cuModuleLoadDataEx(&m, PTX, 4, options, values));
}
CASE(bad_options) {
    CUjit_option option = Any(999);
    CALL(cuModuleLoadDataEx(&m, PTX, 1, &option, &v));
    CALL(cuModuleLoadDataEx(&m, PTX, 1, 0, 0));
}
CASE(null_module) {
    CALL(cuModuleUnload(0));
    CALL(cuModuleGetFunction(&f, 0, "add"));
    CALL(cuModuleGetGlobal(&p, &size, 0, "counter"));
    CALL(cuModuleGetFunctionCount(&u, 0));
}
CASE(unload_waits_for_work) {
    m = module(), s = stream(1);
    auto d = device();
    OK(cuModuleGetFunction(&f, m, "add"));
    Gate gate(s, Gate::SHORT);
    OK(launch(f, s, 1, d, 3));
    CALL(cuModuleUnload(m));
    OK(cuStreamSynchronize(s));
    SHOW(word_at(d));
}

CASE(function_is_one_handle) {
    CUfunction again;
    m = module();
    OK(cuModuleGetFunction(&f, m, "add"));
    OK(cuModuleGetFunction(&again, m, "add"));
    SHOW(f == again);
    SHOW(f == kernel("add"));
}
CASE(unknown_function) {
    m = module();
    CALL(cuModuleGetFunction(&f, m, "absent"));
    CALL(cuModuleGetFunction(&f, m, ""));
    CALL(cuModuleGetFunction(&f, m, "counter"));
    CALL(cuModuleGetFunction(&f, m, 0));
    CALL(cuModuleGetFunction(0, m, "add"));
}
CASE(device_function_is_no_kernel) {
    OK(load(CALLEE));
    CALL(cuModuleGetFunction(&f, loaded, "seven"));
}
CASE(enumerate_functions) {
    CUfunction all[20] = {};
    m = module();
    CALL(cuModuleGetFunctionCount(&u, m));
    SHOW(u);
    CALL(cuModuleEnumerateFunctions(all, 2, m));
    SHOW(!all[1]);
    SHOW(!all[2]);
    CALL(cuModuleEnumerateFunctions(all, 20, m));
    SHOW(!all[u - 1]);
    SHOW(!all[u]);
}
CASE(name_and_module) {
    m = module();
    OK(cuModuleGetFunction(&f, m, "add"));
    CALL(cuFuncGetName(&text, f));
    TEXT(text);
    CALL(cuFuncGetModule(&loaded, f));
    SHOW(loaded == m);
    CALL(cuFuncGetName(0, f));
}
CASE(loading_state) {
    CUfunctionLoadingState state;
    f = kernel("add");
    CALL(cuFuncIsLoaded(&state, f));
    SHOW(state);
    CALL(cuFuncLoad(f));
}
CASE(parameter_layout) {
    f = kernel("mixed");
    EACH (index, 0, 1, 2, 3, 4) CALL(cuFuncGetParamInfo(f, index, &size, &count)), SHOW(size), SHOW(count);
    CALL(cuFuncGetParamInfo(f, 0, &size, 0));
    CALL(cuFuncGetParamInfo(f, 0, 0, &count));
}
CASE(null_function) {
    CALL(cuFuncGetAttribute(&i, Any(0), 0));
    CALL(cuFuncSetAttribute(0, Any(8), 0));
    CALL(cuFuncGetName(&text, 0));
    CALL(cuFuncSetCacheConfig(0, Any(0)));
    CALL(cuFuncGetParamInfo(0, 0, &size, &count));
}
CASE(function_attributes) {
    f = kernel("shares");
    EACH (which, 0, 1, 3, 5, 7, 8, 9) SHOW(attribute(f, which));
}
CASE(constant_bytes) { SHOW(attribute(kernel("bump"), CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)); }
CASE(bounded_functions) {
    SHOW(attribute(kernel("at_most_64"), Any(0)));
    SHOW(attribute(kernel("exactly_8_by_4"), Any(0)));
}
CASE(attribute_misuse) {
    f = kernel("add");
    CALL(cuFuncGetAttribute(&i, Any(999), f));
    CALL(cuFuncGetAttribute(0, Any(0), f));
    EACH (which, 0, 1, 4, 999) CALL(cuFuncSetAttribute(f, which, 32));
}
CASE(dynamic_shared_limit) {
    f = kernel("shares");
    EACH (bytes, 100, 64 * KiB, MiB, -1) CALL(cuFuncSetAttribute(f, Any(8), bytes)), SHOW(attribute(f, Any(8)));
}
CASE(carveout) {
    f = kernel("add");
    EACH (percent, 50, -1, 101, -2) CALL(cuFuncSetAttribute(f, Any(9), percent)), SHOW(attribute(f, Any(9)));
}
CASE(cache_preferences) {
    f = kernel("add");
    EACH (choice, 1, 9) CALL(cuFuncSetCacheConfig(f, choice)), CALL(cuFuncSetSharedMemConfig(f, choice));
}
CASE(occupancy) {
    f = kernel("add");
    EACH (threads, 128, 1024, 1025, 0, -1)
        i = 0, CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&i, f, threads, 0)), SHOW(i > 0);
}
CASE(occupancy_beyond_limits) {
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&i, kernel("add"), 32, MiB));
    SHOW(i);
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&i, kernel("at_most_64"), 128, 0));
    SHOW(i > 0);
}
CASE(occupancy_misuse) {
    f = kernel("add");
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(0, f, 32, 0));
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&i, 0, 32, 0));
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&i, f, 32, 0, 9));
}
CASE(best_block_size) {
    CALL(cuOccupancyMaxPotentialBlockSize(&i, &j, kernel("at_most_64"), 0, 0, 0));
    SHOW(i > 0);
    SHOW(j <= 64);
    CALL(cuOccupancyMaxPotentialBlockSize(&i, &j, kernel("add"), 0, 0, 128));
    SHOW(j);
    CALL(cuOccupancyMaxPotentialBlockSize(&i, &j, kernel("add"), 0, 0, -1));
}
CASE(available_shared_memory) {
    CALL(cuOccupancyAvailableDynamicSMemPerBlock(&size, kernel("shares"), 1, 32));
    SHOW(size);
    CALL(cuOccupancyAvailableDynamicSMemPerBlock(&size, kernel("add"), 1000, 32));
}

CASE(globals) {
    m = module();
    for (auto name : {"counter", "zeros", "table"})
        CALL(cuModuleGetGlobal(&p, &size, m, name)), SHOW(size), DEVICE_BYTES(p, 4);
}
CASE(global_into_null) {
    m = module();
    CALL(cuModuleGetGlobal(0, &size, m, "zeros"));
    CALL(cuModuleGetGlobal(&p, 0, m, "zeros"));
    CALL(cuModuleGetGlobal(0, 0, m, "zeros"));
}
CASE(unknown_global) {
    m = module();
    CALL(cuModuleGetGlobal(&p, &size, m, "absent"));
    CALL(cuModuleGetGlobal(&p, &size, m, "add"));
    CALL(cuModuleGetGlobal(&p, &size, m, 0));
}
CASE(global_is_bounded) {
    OK(cuModuleGetGlobal(&p, 0, module(), "zeros"));
    CALL(cuMemsetD8(p, 0, 100));
    CALL(cuMemcpyHtoD(p, counting(), 101));
}
CASE(kernel_sees_globals) {
    m = module();
    OK(cuModuleGetGlobal(&p, 0, m, "counter"));
    OK(cuModuleGetGlobal(&q, 0, m, "table"));
    OK(cuModuleGetFunction(&f, m, "bump"));
    OK(launch(f, 0, 1));
    CALL(cuMemsetD32(q + 4, 100, 1));
    OK(launch(f, 0, 1));
    SHOW(word_at(p));
}
CASE(modules_have_their_own_globals) {
    OK(launch(kernel("bump"), 0, 1));
    OK(cuModuleGetGlobal(&p, 0, module(), "counter"));
    SHOW(word_at(p));
}
CASE(unknown_references) {
    CUtexref texture;
    CUsurfref surface;
    CALL(cuModuleGetTexRef(&texture, module(), "absent"));
    CALL(cuModuleGetSurfRef(&surface, module(), "absent"));
}

CASE(library_load_and_unload) {
    CALL(cuLibraryLoadData(&lib, PTX, 0, 0, 0, 0, 0, 0));
    CALL(cuLibraryUnload(lib));
}
CASE(library_from_file) {
    CALL(cuLibraryLoadFromFile(&lib, File(PTX).path, 0, 0, 0, 0, 0, 0));
    CALL(cuLibraryGetKernel(&k, lib, "add"));
    CALL(cuLibraryLoadFromFile(&lib, "/nonexistent.ptx", 0, 0, 0, 0, 0, 0));
}
CASE(library_of_junk) {
    CALL(cuLibraryLoadData(&lib, "this is no kernel at all", 0, 0, 0, 0, 0, 0));
    CALL(cuLibraryLoadData(&lib, 0, 0, 0, 0, 0, 0, 0));
    CALL(cuLibraryLoadData(0, PTX, 0, 0, 0, 0, 0, 0));
}
CASE(library_bad_option) {
    CUlibraryOption option = Any(99);
    CALL(cuLibraryLoadData(&lib, PTX, 0, 0, 0, &option, &v, 1));
}
CASE(null_library) {
    CALL(cuLibraryUnload(0));
    CALL(cuLibraryGetKernel(&k, 0, "add"));
    CALL(cuLibraryGetModule(&m, 0));
    CALL(cuLibraryGetGlobal(&p, &size, 0, "counter"));
}
CASE(null_kernel) {
    CALL(cuKernelGetFunction(&f, 0));
    CALL(cuKernelGetName(&text, 0));
    CALL(cuKernelGetAttribute(&i, Any(0), 0, 0));
}
CASE(library_without_context) {
    on_new_thread([&] {
        lib = library(), k = library_kernel("add", lib);
        CALL(cuKernelGetAttribute(&i, Any(0), k, 0));
        CALL(cuKernelGetFunction(&f, k));
        CALL(cuLibraryGetModule(&m, lib));
        CALL(cuLibraryGetGlobal(&p, &size, lib, "counter"));
        CALL(cuLibraryUnload(lib));
    });
}
CASE(library_unknown_names) {
    lib = library();
    CALL(cuLibraryGetKernel(&k, lib, "absent"));
    CALL(cuLibraryGetGlobal(&p, &size, lib, "absent"));
    CALL(cuLibraryGetManaged(&p, &size, lib, "counter"));
    CALL(cuLibraryGetKernel(&k, lib, 0));
    CALL(cuLibraryGetGlobal(0, 0, lib, "counter"));
}
CASE(library_kernels) {
    CUkernel all[20] = {};
    lib = library();
    CALL(cuLibraryGetKernelCount(&u, lib));
    SHOW(u);
    CALL(cuLibraryEnumerateKernels(all, 20, lib));
    SHOW(!all[u - 1]);
    SHOW(library_kernel("add", lib) == library_kernel("add", lib));
}
CASE(library_and_its_module_agree) {
    CUfunction same;
    lib = library();
    CALL(cuLibraryGetModule(&m, lib));
    OK(cuKernelGetFunction(&f, library_kernel("add", lib)));
    OK(cuModuleGetFunction(&same, m, "add"));
    SHOW(f == same);
    OK(cuLibraryGetGlobal(&p, 0, lib, "counter"));
    OK(cuModuleGetGlobal(&q, 0, m, "counter"));
    SHOW(p == q);
}
CASE(unload_library_module) {
    OK(cuLibraryGetModule(&m, library()));
    CALL(cuModuleUnload(m));
}
CASE(kernel_queries) {
    CUlibrary owner;
    lib = library(), k = library_kernel("mixed", lib);
    CALL(cuKernelGetName(&text, k));
    TEXT(text);
    CALL(cuKernelGetLibrary(&owner, k));
    SHOW(owner == lib);
    CALL(cuKernelGetParamInfo(k, 1, &size, &count));
    SHOW(size);
    SHOW(count);
    CALL(cuKernelGetAttribute(&i, Any(0), k, 9));
}
CASE(kernel_attribute_reaches_function) {
    k = library_kernel("shares");
    CALL(cuKernelSetAttribute(Any(8), 60000, k, 0));
    CALL(cuKernelGetAttribute(&i, Any(8), k, 0));
    SHOW(i);
    OK(cuKernelGetFunction(&f, k));
    SHOW(attribute(f, Any(8)));
    CALL(cuKernelSetCacheConfig(k, Any(1), 0));
}
CASE(function_attribute_wins) {
    k = library_kernel("shares");
    OK(cuKernelGetFunction(&f, k));
    OK(cuFuncSetAttribute(f, Any(8), 100));
    OK(cuKernelSetAttribute(Any(8), 200, k, 0));
    SHOW(attribute(f, Any(8)));
}
CASE(kernel_as_function) {
    auto d = device();
    f = (CUfunction)library_kernel("add");
    CALL(launch(f, 0, 2, d, 4));
    SHOW(word_at(d));
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&i, f, 32, 0));
    CALL(cuFuncGetAttribute(&i, Any(0), f));
}
CASE(each_context_has_its_own_globals) {
    lib = library();
    OK(launch((CUfunction)library_kernel("bump", lib), 0, 1));
    OK(cuLibraryGetGlobal(&p, 0, lib, "counter"));
    SHOW(word_at(p));
    ctx = new_context();
    OK(cuLibraryGetGlobal(&q, 0, lib, "counter"));
    SHOW(word_at(q));
    OK(cuCtxDestroy(ctx));
}

CASE(link_two_parts) {
    Link link;
    auto d = device();
    CALL(link.add(CALLER));
    CALL(link.add(CALLEE));
    CALL(link.complete());
    CALL(cuModuleLoadData(&m, link.image));
    CALL(cuLinkDestroy(link.state));
    OK(cuModuleGetFunction(&f, m, "k"));
    OK(launch(f, 0, 1, d));
    SHOW(word_at(d));
}
CASE(link_file) {
    Link link;
    CALL(cuLinkAddFile(link.state, CU_JIT_INPUT_PTX, File(PTX).path, 0, 0, 0));
    CALL(link.complete());
    SHOW(link.size > 0);
    CALL(cuLinkAddFile(Link().state, CU_JIT_INPUT_PTX, "/nonexistent.ptx", 0, 0, 0));
}
CASE(link_unresolved) {
    Link link;
    CALL(link.add(CALLER));
    CALL(link.complete());
}
CASE(link_syntax_error) { CALL(Link().add(HEADER + "junk")); }
CASE(link_null) {
    CALL(cuLinkCreate(0, 0, 0, 0));
    CALL(cuLinkDestroy(0));
    CALL(cuLinkComplete(0, &v, &size));
    CALL(cuLinkAddData(Link().state, CU_JIT_INPUT_PTX, 0, 0, "part", 0, 0, 0));
}
