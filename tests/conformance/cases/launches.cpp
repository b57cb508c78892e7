// Launch shapes, argument lists and every way to launch.

#include "harness.h"

struct Size {
    unsigned x = 1, y = 1, z = 1;
};

static CUresult shaped(const char *name, Size grid, Size block) {
    return cuLaunchKernel(kernel(name), grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, nullptr, nullptr,
                          nullptr);
}

static CUresult with_shared(CUfunction function, Address target, unsigned bytes) {
    void *arguments[] = {&target};
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, bytes, nullptr, arguments, nullptr);
}

// The kernel `add` with its arguments in both forms.
struct Add {
    CUfunction function = kernel("add");
    struct {
        CUdeviceptr target = device();
        unsigned amount = 1;
        char spare[8192];
    } packed;
    size_t size = 12;
    void *list[2] = {&packed.target, &packed.amount};
    void *extra[5] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};

    CUresult with(void **list, void **extra, CUstream on = nullptr) {
        return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, list, extra);
    }
    CUresult configured(CUlaunchAttribute attribute) {
        CUlaunchConfig configuration = {2, 1, 1, 3, 1, 1, 0, nullptr, &attribute, 1};
        return cuLaunchKernelEx(&configuration, function, list, nullptr);
    }
    CUresult cooperative(unsigned blocks) {
        return cuLaunchCooperativeKernel(function, blocks, 1, 1, 32, 1, 1, 0, nullptr, list);
    }
    void set_old_arguments() {
        OK(cuParamSetv(function, 0, &packed.target, 8));
        OK(cuParamSeti(function, 8, 1));
        OK(cuParamSetSize(function, 12));
    }
    unsigned total() { return word_at(packed.target); }
};

CASE(every_thread_runs) {
    Add add;
    CALL(cuLaunchKernel(add.function, 2, 3, 4, 5, 6, 7, 0, 0, add.list, 0));
    SHOW(add.total());
}
CASE(null_function) { CALL(launch(0, 0, 1)); }
CASE(empty_grid) {
    CALL(shaped("nothing", {0}, {}));
    CALL(shaped("nothing", {1, 0}, {}));
    CALL(shaped("nothing", {1, 1, 0}, {}));
}
CASE(empty_block) {
    CALL(shaped("nothing", {}, {0}));
    CALL(shaped("nothing", {}, {1, 0}));
    CALL(shaped("nothing", {}, {1, 1, 0}));
}
CASE(widest_block) {
    EACH (threads, 1024, 1025) CALL(shaped("nothing", {}, {threads})), CALL(shaped("nothing", {}, {1, threads}));
}
CASE(deepest_block) {
    EACH (threads, 64, 65) CALL(shaped("nothing", {}, {1, 1, threads}));
}
CASE(block_product) {
    CALL(shaped("nothing", {}, {32, 32}));
    CALL(shaped("nothing", {}, {32, 33}));
    CALL(shaped("nothing", {}, {65536, 65536}));
}
CASE(tallest_grid) {
    EACH (blocks, 65535, 65536) CALL(shaped("nothing", {1, blocks}, {})), CALL(shaped("nothing", {1, 1, blocks}, {}));
}
CASE(too_wide_grid) { CALL(shaped("nothing", {0x80000000}, {})); }
CASE(refusal_is_not_sticky) {
    CALL(shaped("nothing", {}, {2000}));
    CALL(cuCtxSynchronize());
    CALL(shaped("nothing", {}, {}));
}
CASE(maximum_threads) {
    CALL(shaped("at_most_64", {}, {64}));
    CALL(shaped("at_most_64", {}, {8, 8}));
    CALL(shaped("at_most_64", {}, {65}));
}
CASE(required_threads) {
    CALL(shaped("exactly_8_by_4", {}, {8, 4}));
    CALL(shaped("exactly_8_by_4", {}, {32}));
    CALL(shaped("exactly_8_by_4", {}, {8, 2}));
}
CASE(dynamic_shared_size) {
    auto d = device();
    CALL(with_shared(kernel("shares"), d, 100));
    SHOW(word_at(d));
}
CASE(dynamic_shared_limit) {
    EACH (bytes, 47 * KiB, 47 * KiB + 1, UINT32_MAX) CALL(with_shared(kernel("shares"), device(), bytes));
}
CASE(raised_shared_limit) {
    f = kernel("shares");
    OK(cuFuncSetAttribute(f, Any(8), 64 * KiB));
    EACH (bytes, 64 * KiB, 64 * KiB + 1) CALL(with_shared(f, device(), bytes));
}
CASE(lowered_shared_limit) {
    f = kernel("shares");
    OK(cuFuncSetAttribute(f, Any(8), 16));
    CALL(with_shared(f, device(), 17));
}
CASE(arguments_are_copied) {
    Add add;
    s = stream();
    Gate gate(s, Gate::SHORT);
    CALL(add.with(add.list, 0, s));
    add.packed.amount = 50;
    SHOW(add.total());
}
CASE(launch_does_not_wait) {
    Add add;
    s = stream();
    OK(add.with(add.list, 0, s));
    Gate gate(s);
    CALL(add.with(add.list, 0, s));
    SHOW(gate.passed());
}
CASE(no_arguments) { CALL(Add().with(0, 0)); }
CASE(both_argument_forms) {
    Add add;
    CALL(add.with(add.list, add.extra));
}
CASE(packed_arguments) {
    Add add;
    CALL(add.with(0, add.extra));
    SHOW(add.total());
}
CASE(packed_in_other_order) {
    Add add;
    std::swap(add.extra[0], add.extra[2]), std::swap(add.extra[1], add.extra[3]);
    CALL(add.with(0, add.extra));
    SHOW(add.total());
}
CASE(packed_too_long) {
    Add add;
    EACH (bytes, 13, 16, 64, 8000) add.size = bytes, CALL(add.with(0, add.extra));
}
CASE(packed_too_short) {
    Add add;
    add.size = 8;
    CALL(add.with(0, add.extra));
}
CASE(packed_unknown_key) {
    Add add;
    add.extra[2] = Any(9);
    CALL(add.with(0, add.extra));
}
CASE(empty_extra_list) {
    v = CU_LAUNCH_PARAM_END;
    CALL(cuLaunchKernel(kernel("nothing"), 1, 1, 1, 1, 1, 1, 0, 0, 0, &v));
    Add add;
    CALL(add.with(add.list, &v));
}
CASE(per_thread_stream) {
    Add add;
    CALL(add.with(add.list, 0, CU_STREAM_PER_THREAD));
    SHOW(add.total());
}
CASE(configured) {
    Add add;
    CALL(add.configured({CU_LAUNCH_ATTRIBUTE_IGNORE}));
    SHOW(add.total());
    CALL(cuLaunchKernelEx(0, add.function, add.list, 0));
}
CASE(configured_hints) {
    Add add;
    EACH (which, 6, 8, 10) CALL(add.configured({which}));
    SHOW(add.total());
}
CASE(configured_unknown_attribute) { CALL(Add().configured({Any(999)})); }
CASE(configured_stream_attribute) {
    CUlaunchAttribute policy = {CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY};
    policy.value.syncPolicy = Any(1);
    CALL(Add().configured(policy));
}
CASE(configured_cooperative) {
    Add add;
    CUlaunchAttribute together = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
    together.value.cooperative = 1;
    CALL(add.configured(together));
    SHOW(add.total());
}
CASE(configured_missing_attributes) {
    CUlaunchConfig configuration = {1, 1, 1, 1, 1, 1, 0, 0, 0, 1};
    CALL(cuLaunchKernelEx(&configuration, kernel("nothing"), 0, 0));
}
CASE(cooperative) {
    Add add;
    CALL(add.cooperative(2));
    SHOW(add.total());
}
CASE(cooperative_too_large) {
    CALL(Add().cooperative(1000000));
    CALL(Add().cooperative(0));
}
CASE(old_launch) {
    Add add;
    add.set_old_arguments();
    CALL(cuFuncSetBlockShape(add.function, 2, 3, 1));
    CALL(cuLaunch(add.function));
    SHOW(add.total());
    CALL(cuLaunchGrid(add.function, 2, 5));
    SHOW(add.total());
    CALL(cuLaunchGridAsync(add.function, 1, 1, stream()));
    SHOW(add.total());
}
CASE(old_launch_without_shape) {
    Add add;
    add.set_old_arguments();
    CALL(cuLaunch(add.function));
    SHOW(add.total());
}
CASE(old_bad_shapes) {
    f = kernel("nothing");
    CALL(cuFuncSetBlockShape(f, 0, 1, 1));
    CALL(cuFuncSetBlockShape(f, 2000, 1, 1));
    CALL(cuFuncSetBlockShape(f, 1, 1, 1));
    CALL(cuLaunchGrid(f, 0, 1));
    CALL(cuLaunchGrid(f, 1, 70000));
}
CASE(old_float_argument) {
    Add add;
    add.set_old_arguments();
    CALL(cuParamSetf(add.function, 8, 1.0f));
    OK(cuFuncSetBlockShape(add.function, 1, 1, 1));
    OK(cuLaunch(add.function));
    SHOW(add.total());
}
CASE(old_argument_misuse) {
    f = kernel("add");
    CALL(cuParamSetSize(f, 100000));
    CALL(cuParamSeti(f, 100000, 1));
    CALL(cuParamSeti(0, 0, 1));
    CALL(cuParamSetv(f, 0, &i, 0));
}
CASE(old_shared_size) {
    auto d = device();
    f = kernel("shares");
    OK(cuParamSetv(f, 0, &d, 8));
    OK(cuParamSetSize(f, 8));
    OK(cuFuncSetBlockShape(f, 1, 1, 1));
    CALL(cuFuncSetSharedSize(f, 48));
    CALL(cuLaunch(f));
    SHOW(word_at(d));
}
