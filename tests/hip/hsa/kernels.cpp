// Code objects and dispatches. A kernel is known by its symbol alone: HIP's own are done here, and ours by the executor.

#include "stand_in.h"

#include <array>
#include <dlfcn.h>
#include <elf.h>
#include <map>
#include <unistd.h>

namespace {

using Image = std::vector<char>;
// The size of each kernel's arguments, by the name of its descriptor. It is never freed, as packets point into it.
using Executable = std::map<std::string, uint32_t>;
using Kernel = Executable::value_type;

constexpr size_t ARGUMENT_SIZE_IN_DESCRIPTOR = 8;

template <class T, class Handle> T &at(Handle handle) { return *reinterpret_cast<T *>(handle.handle); }
template <class T, class Handle> hsa_status_t name(T *object, Handle *handle) { return give(handle, object); }

struct Fill {
    char *to;
    const char *pattern;
    uint32_t pattern_units, unit;
    char *end;
};

struct Copy {
    const char *from;
    char *to;
    size_t size;
};

struct CopyBox {
    const char *from;
    char *to;
    // The pitch of rows, that of slices and the start; and the extent, then the size of the unit that all are counted in.
    alignas(32) size_t from_box[4], to_box[4], extent[4];
};

// Returns false for a kernel that is not HIP's.
bool run_hips_own(const std::string &symbol, const void *arguments) {
    if (symbol == "__amd_rocclr_fillBufferAligned") {
        auto &fill = *static_cast<const Fill *>(arguments);
        for (size_t i = 0; fill.to + i < fill.end; i++) fill.to[i] = fill.pattern[i % (fill.pattern_units * fill.unit)];
    } else if (symbol == "__amd_rocclr_copyBuffer") {
        auto &copy = *static_cast<const Copy *>(arguments);
        memmove(copy.to, copy.from, copy.size);
    } else if (symbol == "__amd_rocclr_copyBufferRect" || symbol == "__amd_rocclr_copyBufferRectAligned") {
        auto &copy = *static_cast<const CopyBox *>(arguments);
        size_t unit = copy.extent[3];
        for (size_t z = 0; z < copy.extent[2]; z++)
            for (size_t y = 0; y < copy.extent[1]; y++) {
                auto row = [&](const size_t *box) { return (box[2] + y * box[0] + z * box[1]) * unit; };
                memmove(copy.to + row(copy.to_box), copy.from + row(copy.from_box), copy.extent[0] * unit);
            }
    } else {
        // These prepare a heap and a barrier that only kernels written for HIP use.
        return symbol == "__amd_rocclr_initHeap" || symbol == "__amd_rocclr_gwsInit";
    }
    return true;
}

void log(const std::string &symbol, const hsa_kernel_dispatch_packet_t &packet, uint32_t argument_bytes) {
    FILE *file = getenv("HSA_STAND_IN_LOG") ? fopen(getenv("HSA_STAND_IN_LOG"), "a") : nullptr;
    if (!file) return;
    fprintf(file, "%s grid=%u,%u,%u group=%u,%u,%u lds=%u arguments=", symbol.c_str(), packet.grid_size_x,
            packet.grid_size_y, packet.grid_size_z, packet.workgroup_size_x, packet.workgroup_size_y,
            packet.workgroup_size_z, packet.group_segment_size);
    for (uint32_t i = 0; i < argument_bytes; i++) fprintf(file, "%02x", static_cast<uint8_t *>(packet.kernarg_address)[i]);
    fputc('\n', file);
    fclose(file);
}

} // namespace

void dispatch(const hsa_kernel_dispatch_packet_t &packet) {
    auto &[descriptor, argument_bytes] = *reinterpret_cast<const Kernel *>(packet.kernel_object);
    std::string symbol = descriptor.substr(0, descriptor.rfind(".kd"));
    if (run_hips_own(symbol, packet.kernarg_address)) return;
    log(symbol, packet, argument_bytes);

    using Sides = std::array<uint32_t, 3>;
    using Run = bool(const char *, const Sides &, const Sides &, uint32_t, const void *);
    static const char *library = getenv("HSA_STAND_IN_EXECUTOR");
    if (!library) return;
    static auto run = reinterpret_cast<Run *>(dlsym(dlopen(library, RTLD_NOW), "stand_in_dispatch"));
    Sides block = {packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z};
    Sides grid = {packet.grid_size_x / block[0], packet.grid_size_y / block[1], packet.grid_size_z / block[2]};
    if (run(symbol.c_str(), grid, block, packet.group_segment_size, packet.kernarg_address)) return;
    // AMD's runtime aborts after a fault. The delay lets the launch return first, so that tests see one outcome.
    sleep(2);
    abort();
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void *start, size_t size, hsa_code_object_reader_t *reader) {
    return name(new Image(static_cast<const char *>(start), static_cast<const char *>(start) + size), reader);
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) { return delete &at<Image>(reader), OK; }

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t, const char *,
                                       hsa_executable_t *executable) {
    return name(new Executable, executable);
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t,
                                                   hsa_code_object_reader_t reader, const char *,
                                                   hsa_loaded_code_object_t *) {
    const char *image = at<Image>(reader).data();
    auto &header = *reinterpret_cast<const Elf64_Ehdr *>(image);
    if (header.e_type != ET_DYN || header.e_machine != EM_AMDGPU) return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
    auto sections = reinterpret_cast<const Elf64_Shdr *>(image + header.e_shoff);
    for (auto table = sections; table < sections + header.e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM) continue;
        auto first = reinterpret_cast<const Elf64_Sym *>(image + table->sh_offset);
        for (auto symbol = first + 1; symbol < first + table->sh_size / sizeof *first; symbol++) {
            if (symbol->st_shndx == SHN_UNDEF) return HSA_STATUS_ERROR_VARIABLE_UNDEFINED;
            std::string text = image + sections[table->sh_link].sh_offset + symbol->st_name;
            if (text.size() < 3 || text.substr(text.size() - 3) != ".kd") continue;
            auto &home = sections[symbol->st_shndx];
            const char *descriptor = image + home.sh_offset + (symbol->st_value - home.sh_addr);
            memcpy(&at<Executable>(executable)[text], descriptor + ARGUMENT_SIZE_IN_DESCRIPTOR, sizeof(uint32_t));
        }
    }
    return OK;
}

// Nothing is relocated, and nothing is freed.
hsa_status_t hsa_executable_freeze(hsa_executable_t, const char *) { return OK; }
hsa_status_t hsa_executable_destroy(hsa_executable_t) { return OK; }

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *text, const hsa_agent_t *,
                                               hsa_executable_symbol_t *symbol) {
    auto found = at<Executable>(executable).find(text);
    return found == at<Executable>(executable).end() ? HSA_STATUS_ERROR_INVALID_SYMBOL_NAME : name(&*found, symbol);
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t attribute,
                                            void *value) {
    if (attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) return give(value, symbol.handle);
    if (attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK) return give(value, false);
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
