// The options of sessions, of their providers, and of runs.
#include <algorithm>
#include <cstdio>

#include "c_api/objects.h"

struct OrtCUDAProviderOptionsV2 {
  std::map<std::string, std::string> settings;
};

namespace plait::c_api {
namespace {

using Settings = std::map<std::string, std::string>;

Settings settings_of(const char* const* keys, const char* const* values, size_t count) {
  Settings settings;
  for (size_t i = 0; i < count; ++i) {
    settings[text_at(array_of(keys, count)[i])] = text_at(array_of(values, count)[i]);
  }
  return settings;
}

std::string take(Settings& settings, const std::string& key) {
  const auto entry = settings.extract(key);
  return entry ? entry.mapped() : "0";
}

// The first provider runs the model. A setting takes effect, or is reported.
void append_provider(OrtSessionOptions& options, const std::string& name, Settings settings) {
  const bool is_cuda = name == "CUDA" || name == "CUDAExecutionProvider";
  if (!is_cuda && name != "CPU" && name != "CPUExecutionProvider") {
    throw Failure(ORT_NOT_IMPLEMENTED, "plait has the providers CPU and CUDA, not '" + name + "'");
  }
  if (is_cuda && take(settings, "device_id") != "0") invalid("plait runs on CUDA device 0");
  if (is_cuda && !why_no_cuda().empty()) throw Failure(ORT_EP_FAIL, why_no_cuda());
  if (std::exchange(options.has_provider, true)) return;
  if (is_cuda) {
    options.session.device = "cuda";
    if (take(settings, "use_tf32") != "0") options.session.precision = "tf32";
  }
  for (const auto& [key, value] : settings) {
    std::fprintf(stderr, "plait: the option %s of the provider %s has no effect\n", key.c_str(),
                 name.c_str());
  }
}

void define_providers(OrtApi& api) {
  PLAIT_ENTRY(SessionOptionsAppendExecutionProvider) = [](OrtSessionOptions& options,
                                                          std::string name, const char* const* keys,
                                                          const char* const* values, size_t count) {
    append_provider(options, name, settings_of(keys, values, count));
  };
  PLAIT_ENTRY(SessionOptionsAppendExecutionProvider_CUDA) = [](OrtSessionOptions& options,
                                                               const OrtCUDAProviderOptions& cuda) {
    Settings settings{{"device_id", std::to_string(cuda.device_id)}};
    if (cuda.has_user_compute_stream) settings["user_compute_stream"];
    if (cuda.gpu_mem_limit != SIZE_MAX && cuda.gpu_mem_limit != 0) settings["gpu_mem_limit"];
    append_provider(options, "CUDA", settings);
  };
  PLAIT_ENTRY(SessionOptionsAppendExecutionProvider_CUDA_V2) =
      [](OrtSessionOptions& options, const OrtCUDAProviderOptionsV2& cuda) {
        append_provider(options, "CUDA", cuda.settings);
      };
  PLAIT_ENTRY(CreateCUDAProviderOptions) = [](OrtCUDAProviderOptionsV2*& out) {
    out = new OrtCUDAProviderOptionsV2;
  };
  PLAIT_ENTRY(UpdateCUDAProviderOptions) = [](OrtCUDAProviderOptionsV2& cuda,
                                              const char* const* keys, const char* const* values,
                                              size_t count) {
    for (const auto& [key, value] : settings_of(keys, values, count)) cuda.settings[key] = value;
  };
  PLAIT_ENTRY(UpdateCUDAProviderOptionsWithValue) = [](OrtCUDAProviderOptionsV2& cuda,
                                                       std::string key, void* value) {
    cuda.settings[key] = std::to_string(reinterpret_cast<uintptr_t>(value));
  };
  deleting(api.ReleaseCUDAProviderOptions);
}

void define_run_options(OrtApi& api) {
  PLAIT_ENTRY(CreateRunOptions) = [](OrtRunOptions*& out) { out = new OrtRunOptions; };
  PLAIT_ENTRY(RunOptionsSetTerminate) = [](OrtRunOptions& options) { options.terminate = true; };
  PLAIT_ENTRY(RunOptionsUnsetTerminate) = [](OrtRunOptions& options) { options.terminate = false; };
  PLAIT_ENTRY(RunOptionsSetRunLogVerbosityLevel) = [](OrtRunOptions& options, int level) {
    options.log_verbosity = level;
  };
  PLAIT_ENTRY(RunOptionsGetRunLogVerbosityLevel) = [](const OrtRunOptions& options, int& out) {
    out = options.log_verbosity;
  };
  PLAIT_ENTRY(RunOptionsSetRunLogSeverityLevel) = [](OrtRunOptions& options, int level) {
    options.log_severity = level;
  };
  PLAIT_ENTRY(RunOptionsGetRunLogSeverityLevel) = [](const OrtRunOptions& options, int& out) {
    out = options.log_severity;
  };
  PLAIT_ENTRY(RunOptionsSetRunTag) = [](OrtRunOptions& options, const char* tag) {
    options.tag = tag ? tag : "";
  };
  PLAIT_ENTRY(RunOptionsGetRunTag) = [](const OrtRunOptions& options, const char*& out) {
    out = options.tag.c_str();
  };
  PLAIT_ENTRY(AddRunConfigEntry) = [](OrtRunOptions& options, std::string key, std::string value) {
    options.config[key] = std::move(value);
  };
  PLAIT_ENTRY(GetRunConfigEntry) = [](const OrtRunOptions& options, std::string key) {
    return options.config.contains(key) ? options.config.at(key).c_str() : nullptr;
  };
  deleting(api.ReleaseRunOptions);
}

}  // namespace

void define_options(OrtApi& api) {
  define_providers(api);
  define_run_options(api);
  PLAIT_ENTRY(CreateSessionOptions) = [](OrtSessionOptions*& out) { out = new OrtSessionOptions; };
  PLAIT_ENTRY(CloneSessionOptions) = [](const OrtSessionOptions& options, OrtSessionOptions*& out) {
    out = new OrtSessionOptions(options);
  };
  PLAIT_ENTRY(SetIntraOpNumThreads) = [](OrtSessionOptions& options, int threads) {
    options.session.threads = std::max(threads, 0);
  };
  PLAIT_ENTRY(DisablePerSessionThreads) = [](OrtSessionOptions& options) {
    options.has_own_threads = false;
  };
  PLAIT_ENTRY(SetOptimizedModelFilePath) = [](OrtSessionOptions& options, std::string path) {
    options.optimized_model_path = std::move(path);
  };
  PLAIT_ENTRY(AddFreeDimensionOverrideByName) = [](OrtSessionOptions& options, std::string name,
                                                   int64_t size) { options.sizes[name] = size; };
  PLAIT_ENTRY(AddSessionConfigEntry) = [](OrtSessionOptions& options, std::string key,
                                          std::string value) {
    options.config[key] = std::move(value);
  };
  PLAIT_ENTRY(HasSessionConfigEntry) = [](const OrtSessionOptions& options, std::string key,
                                          int& out) { out = options.config.contains(key); };
  PLAIT_ENTRY(GetSessionConfigEntry) = [](const OrtSessionOptions& options, std::string key,
                                          char* out, size_t& size) {
    if (!options.config.contains(key)) invalid("the options have no entry '" + key + "'");
    const std::string& value = options.config.at(key);
    const size_t room = std::exchange(size, value.size() + 1);
    if (!out) return;
    if (room < size) invalid("the entry needs " + std::to_string(size) + " bytes");
    std::copy_n(value.c_str(), size, out);
  };

  // Every level of optimisation runs alike, and a session plans for the sizes that it is fed.
  ignore(api.SetSessionGraphOptimizationLevel, api.AddFreeDimensionOverride,
         api.SetSessionExecutionMode, api.SetInterOpNumThreads, api.EnableMemPattern,
         api.DisableMemPattern, api.EnableCpuMemArena, api.DisableCpuMemArena, api.DisableProfiling,
         api.SetSessionLogId, api.SetSessionLogVerbosityLevel, api.SetSessionLogSeverityLevel,
         api.SetUserLoggingFunction, api.SetDeterministicCompute);
  deleting(api.ReleaseSessionOptions);
}

}  // namespace plait::c_api
