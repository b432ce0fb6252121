// Environments, what is registered with them, and the list of providers.
#include <algorithm>

#include "c_api/objects.h"
#include "plait/builder.h"

struct OrtThreadingOptions {
  int threads = 0;
};

// plait plans its own memory and packs its own weights, so these hold nothing.
struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

namespace plait::c_api {
namespace {

std::string try_cuda() {
  try {
    Builder b;
    b.output("y", b.relu(b.input("x", DType::Float32, {1})));
    Session(b.build(), {.device = "cuda"}).run({{"x", Tensor(DType::Float32, {1})}});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// The list is the library's until it is released, so it need never be copied.
void available_providers(char**& names, int& count) {
  static char cuda[] = "CUDAExecutionProvider", cpu[] = "CPUExecutionProvider";
  static char* all[] = {cuda, cpu};
  count = why_no_cuda().empty() ? 2 : 1;
  names = std::end(all) - count;
}

}  // namespace

const std::string& why_no_cuda() {
  static const std::string reason = try_cuda();
  return reason;
}

void define_environment(OrtApi& api) {
  // plait has no log.
  PLAIT_ENTRY(CreateEnv) = [](OrtLoggingLevel, const char*, OrtEnv*& out) { out = new OrtEnv; };
  PLAIT_ENTRY(CreateEnvWithCustomLogger) = [](OrtLoggingFunction, void*, OrtLoggingLevel,
                                              const char*, OrtEnv*& out) { out = new OrtEnv; };
  PLAIT_ENTRY(CreateEnvWithGlobalThreadPools) =
      [](OrtLoggingLevel, const char*, const OrtThreadingOptions& options, OrtEnv*& out) {
        out = new OrtEnv{options.threads};
      };
  PLAIT_ENTRY(CreateEnvWithCustomLoggerAndGlobalThreadPools) =
      [](OrtLoggingFunction, void*, OrtLoggingLevel, const char*,
         const OrtThreadingOptions& options, OrtEnv*& out) { out = new OrtEnv{options.threads}; };
  PLAIT_ENTRY(CreateEnvWithOptions) = [](const OrtEnvCreationOptions& options, OrtEnv*& out) {
    out = new OrtEnv{options.threading_options ? options.threading_options->threads : 0};
  };

  PLAIT_ENTRY(CreateThreadingOptions) = [](OrtThreadingOptions*& out) {
    out = new OrtThreadingOptions;
  };
  PLAIT_ENTRY(SetGlobalIntraOpNumThreads) = [](OrtThreadingOptions& options, int threads) {
    options.threads = std::max(threads, 0);
  };
  PLAIT_ENTRY(CreateArenaCfg) = [](size_t, int, int, int, OrtArenaCfg*& out) {
    out = new OrtArenaCfg;
  };
  PLAIT_ENTRY(CreateArenaCfgV2) = [](const char* const*, const size_t*, size_t, OrtArenaCfg*& out) {
    out = new OrtArenaCfg;
  };
  PLAIT_ENTRY(CreatePrepackedWeightsContainer) = [](OrtPrepackedWeightsContainer*& out) {
    out = new OrtPrepackedWeightsContainer;
  };

  PLAIT_ENTRY(GetAvailableProviders) = [](char**& names, int& count) {
    available_providers(names, count);
  };
  // Providers are chosen by name.
  PLAIT_ENTRY(GetEpDevices) = [](const OrtEnv&, const OrtEpDevice* const*& devices, size_t& count) {
    devices = nullptr;
    count = 0;
  };

  ignore(api.ReleaseAvailableProviders, api.EnableTelemetryEvents, api.DisableTelemetryEvents,
         api.SetLanguageProjection, api.UpdateEnvWithCustomLogLevel, api.SetGlobalInterOpNumThreads,
         api.SetGlobalSpinControl, api.SetGlobalDenormalAsZero, api.CreateAndRegisterAllocator,
         api.CreateAndRegisterAllocatorV2, api.UnregisterAllocator);
  deleting(api.ReleaseEnv, api.ReleaseThreadingOptions, api.ReleaseArenaCfg,
           api.ReleasePrepackedWeightsContainer);
}

}  // namespace plait::c_api
