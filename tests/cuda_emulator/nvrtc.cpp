// NVRTC, and the runtime's calls that load what it makes. Each source goes to the real NVRTC, which
// must make a cubin of it, and then to the host compiler. Both results are kept on disk by content.
// The "cubin" that the caller gets is the path of the host compiler's.
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "cuda_emulator/launch.h"
#include "handles.h"
#include "toolchain.h"

namespace cuda_emulator {
namespace {

namespace fs = std::filesystem;

struct Program {
  std::string source, log, library;
};

Handles<nvrtcProgram, Program, NVRTC_ERROR_INVALID_PROGRAM> programs;
Handles<cudaLibrary_t, void*, cudaErrorInvalidResourceHandle> libraries;
Handles<cudaKernel_t, Kernel, cudaErrorInvalidDeviceFunction> kernels;

template <class Body>
nvrtcResult nvrtc_call(const Body& body) {
  return library_call(NVRTC_ERROR_INTERNAL_ERROR, body);
}

template <class Function>
Function* real_function(const char* name) {
  static void* const library = dlopen(EMULATOR_REAL_NVRTC, RTLD_LAZY | RTLD_LOCAL);
  void* function = library ? dlsym(library, name) : nullptr;
  require(function, NVRTC_ERROR_INTERNAL_ERROR, "cannot load {} from " EMULATOR_REAL_NVRTC, name);
  return reinterpret_cast<Function*>(function);
}
#define REAL(name) real_function<decltype(name)>(#name)

std::string compile_with_nvrtc(Program& program, int option_count, const char* const* options) {
  nvrtcProgram real = nullptr;
  REAL(nvrtcCreateProgram)(&real, program.source.c_str(), nullptr, 0, nullptr, nullptr);
  const nvrtcResult result = REAL(nvrtcCompileProgram)(real, option_count, options);
  size_t log_bytes = 1, cubin_bytes = 0;
  REAL(nvrtcGetProgramLogSize)(real, &log_bytes);
  program.log.resize(log_bytes);
  REAL(nvrtcGetProgramLog)(real, program.log.data());
  program.log.pop_back();
  REAL(nvrtcGetCUBINSize)(real, &cubin_bytes);
  std::string cubin(cubin_bytes, '\0');
  if (cubin_bytes > 0) REAL(nvrtcGetCUBIN)(real, cubin.data());
  REAL(nvrtcDestroyProgram)(&real);
  require(result == NVRTC_SUCCESS, result, "NVRTC refused the source");
  require(!cubin.empty(), NVRTC_ERROR_INVALID_OPTION, "no real architecture was asked for");
  return cubin;
}

// Adds, for each kernel, a function that describes it.
std::string source_for_host(const std::string& source) {
  std::string result = "#include <cuda_emulator/device.h>\n#line 1\n" + source;
  for (size_t at = source.find("__global__"); at != source.npos;
       at = source.find("__global__", at + 1)) {
    size_t end = source.find('(', at);
    if (source.substr(at, end - at).ends_with("__launch_bounds__")) end = source.find('(', end + 1);
    const size_t begin = source.find_last_of(" \n", end) + 1;
    result += text(
        "\nextern \"C\" void describe_{0}(cuda_emulator::Kernel* kernel) {{"
        " *kernel = cuda_emulator::kernel_of({0}); }}\n",
        source.substr(begin, end - begin));
  }
  return result;
}

// Changes with all that the results depend on.
std::string key_of(const Program& program, int option_count, const char* const* options) {
  std::ostringstream all;
  all << program.source << EMULATOR_KERNEL_FLAGS;
  for (int i = 0; i < option_count; ++i) all << options[i];
  for (const char* header : {"device.h", "hooks.h"}) {
    all << std::ifstream(fs::path(EMULATOR_HEADERS) / "cuda_emulator" / header).rdbuf();
  }
  return text("{:016x}", std::hash<std::string>()(all.str()));
}

void compile(Program& program, int option_count, const char* const* options) {
  const fs::path folder = fs::path(EMULATOR_KERNEL_CACHE) / key_of(program, option_count, options);
  if (!fs::exists(folder)) {
    const std::string cubin = compile_with_nvrtc(program, option_count, options);
    // Another process may be at the same work, so the folder appears only when it is whole.
    const fs::path draft = text("{}.{}", folder.string(), getpid());
    fs::create_directories(draft);
    std::ofstream(draft / "kernel.cubin", std::ios::binary) << cubin;
    std::ofstream(draft / "kernel.cu") << source_for_host(program.source);
    const std::string errors = compile_for_emulator(draft / "kernel.cu", draft / "kernel.so");
    std::error_code lost_the_race;
    if (errors.empty()) fs::rename(draft, folder, lost_the_race);
    fs::remove_all(draft);
    program.log += errors;
    require(errors.empty(), NVRTC_ERROR_COMPILATION, "the host compiler refused the source");
  }
  program.library = folder / "kernel.so";
}

const std::string& compiled(nvrtcProgram program) {
  require(!programs[program].library.empty(), NVRTC_ERROR_INVALID_PROGRAM, "it is not compiled");
  return programs[program].library;
}

}  // namespace
}  // namespace cuda_emulator

using namespace cuda_emulator;

const char* nvrtcGetErrorString(nvrtcResult result) {
  return reason_for(result);
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  return nvrtc_call([&] { REAL(nvrtcGetNumSupportedArchs)(count); });
}

nvrtcResult nvrtcGetSupportedArchs(int* capabilities) {
  return nvrtc_call([&] { REAL(nvrtcGetSupportedArchs)(capabilities); });
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*,
                               int header_count, const char* const*, const char* const*) {
  return nvrtc_call([&] {
    require(header_count == 0, NVRTC_ERROR_INVALID_INPUT, "headers are not emulated");
    *program = programs.add({source});
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  return nvrtc_call([&] { programs.remove(*program); });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count,
                                const char* const* options) {
  return nvrtc_call([&] { compile(programs[program], option_count, options); });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) {
  return nvrtc_call([&] { *bytes = programs[program].log.size() + 1; });
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return nvrtc_call([&] { std::strcpy(log, programs[program].log.c_str()); });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  return nvrtc_call([&] { *bytes = compiled(program).size() + 1; });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return nvrtc_call([&] { std::strcpy(cubin, compiled(program).c_str()); });
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  return runtime_call([&] {
    void* loaded = dlopen(static_cast<const char*>(code), RTLD_NOW | RTLD_LOCAL);
    require(loaded, cudaErrorInvalidKernelImage, "{}", loaded ? "" : dlerror());
    *library = libraries.add(loaded);
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return runtime_call([&] {
    // As on a GPU, the plain name finds only a kernel that is extern "C".
    require(dlsym(libraries[library], name), cudaErrorSymbolNotFound, "no kernel is named {}",
            name);
    void* describe = dlsym(libraries[library], text("describe_{}", name).c_str());
    *kernel = kernels.add();
    reinterpret_cast<void (*)(Kernel*)>(describe)(&kernels[*kernel]);
  });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  Kernel kernel;
  const cudaError_t found = runtime_call(
      [&] { kernel = kernels[static_cast<cudaKernel_t>(const_cast<void*>(function))]; });
  if (found != cudaSuccess) return found;
  return launch(kernel, grid, block, arguments, shared_bytes, stream);
}
