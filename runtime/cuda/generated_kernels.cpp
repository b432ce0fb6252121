#include "runtime/cuda/generated_kernels.h"

#include <nvrtc.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

constexpr const char* kPrelude =
#include "prelude.inc"
    ;

std::string expression(const kernels::Instruction& step, int position) {
  const auto [a, b, c] = step.operands;
  if (step.op == MapOp::Constant) return message("a.constants[{}]", position);
  if (step.op == MapOp::Input) return message("inputs.bits[{}]", a);
  return message("apply({MapOp({}), Type({}), Type({}), {}, { }}, r{}, r{}, r{}, a.constants[{}])",
                 int(step.op), int(step.from), int(step.to), step.rules, a, b, c, position);
}

// Only numbers go into the source, and no name from the model.
std::string source_of(const kernels::Map& map) {
  std::string source = kPrelude;
  source +=
      "using namespace plait;\n"
      "using namespace plait::cuda::kernels;\n"
      "struct Inputs { Bits bits[kWalkOperands]; };\n"
      "extern \"C\" __global__ void fused(const __grid_constant__ Map a) {\n"
      "  map_items(a.walk.count, [&](Index i) {\n"
      "    Inputs inputs;\n";
  for (const kernels::Instruction& step : std::span(map.code, map.length)) {
    if (step.op != MapOp::Input) continue;
    const int k = step.operands[0];
    source += message("    inputs.bits[{}] = read(a.inputs[{}], {}, locate(a.walk, {}, i));\n", k,
                      k, width_of(step.to), k);
  }
  source += "    return inputs;\n  }, [&](Index i, const Inputs& inputs) {\n";
  for (int k = 0; k < map.length; ++k)
    source += message("    const Bits r{} = {};\n", k, expression(map.code[k], k));
  const int last = map.length - 1;
  return source +
         message("    write(a.output, {}, i, r{});\n  });\n}\n", width_of(map.code[last].to), last);
}

void check_nvrtc(nvrtcResult status, std::string_view call) {
  if (status != NVRTC_SUCCESS) fail("{} failed: {}", call, nvrtcGetErrorString(status));
}

std::vector<int> supported_capabilities() {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> capabilities(count);
  check_nvrtc(nvrtcGetSupportedArchs(capabilities.data()), "nvrtcGetSupportedArchs");
  return capabilities;
}

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  check_nvrtc(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
  std::string log(size, '\0');
  check_nvrtc(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  return log.c_str();
}

std::vector<char> compile(const std::string& source) {
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source.c_str(), "fused.cu", 0, nullptr, nullptr),
              "nvrtcCreateProgram");
  const std::shared_ptr<void> owner(program, [&](void*) {
    const nvrtcResult status = nvrtcDestroyProgram(&program);
    if (status != NVRTC_SUCCESS) report_release("nvrtcDestroyProgram", nvrtcGetErrorString(status));
  });
  const std::string architecture = message("--gpu-architecture=sm_{}", compute_capability());
  // Without contraction, a chain rounds as the interpreter does, so its size changes no result.
  const char* options[] = {architecture.c_str(), "--std=c++17", "--fmad=false"};
  const nvrtcResult status = nvrtcCompileProgram(program, std::ssize(options), options);
  if (status != NVRTC_SUCCESS)
    fail("nvrtcCompileProgram failed: {}\n{}", nvrtcGetErrorString(status), log_of(program));
  size_t size = 0;
  check_nvrtc(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  std::vector<char> cubin(size);
  check_nvrtc(nvrtcGetCUBIN(program, cubin.data()), "nvrtcGetCUBIN");
  return cubin;
}

// Kernels are never unloaded, since recorded graphs refer to them.
cudaKernel_t kernel_for(const kernels::Map& map) {
  struct Compiled {
    std::vector<char> cubin;
    cudaKernel_t kernel = nullptr;
  };
  static std::mutex mutex;
  static auto& by_code = *new std::unordered_map<std::string, Compiled>;
  const std::lock_guard lock(mutex);
  const std::string code(reinterpret_cast<const char*>(map.code), map.length * sizeof(*map.code));
  Compiled& compiled = by_code[code];
  if (compiled.kernel) return compiled.kernel;
  compiled.cubin = compile(source_of(map));
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, compiled.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr,
                            0),
        "cudaLibraryLoadData");
  check(cudaLibraryGetKernel(&compiled.kernel, library, "fused"), "cudaLibraryGetKernel");
  return compiled.kernel;
}

}  // namespace

bool can_generate_kernels() {
  static const bool can = std::ranges::count(supported_capabilities(), compute_capability()) > 0;
  return can;
}

void launch_generated(const kernels::Map& map) {
  const kernels::Grid grid = kernels::grid_for_map(map.walk.count);
  void* arguments[] = {const_cast<kernels::Map*>(&map)};
  check(cudaLaunchKernel(kernel_for(map), dim3(grid.blocks), dim3(grid.threads), arguments, 0,
                         Queue::current()->cuda_stream()),
        "cudaLaunchKernel");
}

}  // namespace plait::cuda
