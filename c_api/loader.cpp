// libplait_onnxruntime.so, which stands in for ONNX Runtime's library. People copy or link it into
// their program's folder, where the dynamic linker would not find the rest of plait. So it needs
// nothing, and looks for the rest itself.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr const char* kModule = "libplait_c_api.so";

/// Where the dynamic linker looks for what a library needs. dlopen would search there itself, but
/// not under a sanitizer, which makes the call in our stead.
std::vector<std::string> search_path_of(const char* library) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  Dl_serinfo sizes;
  if (!handle || dlinfo(handle, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> buffer(sizes.dls_size / sizeof sizes + 1, sizes);
  std::vector<std::string> folders;
  if (dlinfo(handle, RTLD_DI_SERINFO, buffer.data()) == 0) {
    const Dl_serpath* entries = buffer[0].dls_serpath;
    for (unsigned i = 0; i < sizes.dls_cnt; ++i) {
      if (entries[i].dls_name[0] == '/') folders.emplace_back(entries[i].dls_name);
    }
  }
  dlclose(handle);
  return folders;
}

/// Beside this file, with links followed; else in the wheel, if this is a copy inside another
/// Python package; else wherever the dynamic linker finds it.
std::string module_path() {
  Dl_info self;
  char resolved[PATH_MAX];
  if (!dladdr(kModule, &self) || !realpath(self.dli_fname, resolved)) return kModule;
  const std::string path = resolved;
  std::vector<std::string> folders{path.substr(0, path.rfind('/'))};
  for (const std::string packages : {"/site-packages/", "/dist-packages/"}) {
    const size_t place = path.rfind(packages);
    if (place != path.npos) folders.push_back(path.substr(0, place) + packages + "plait/lib");
  }
  for (const std::string& folder : search_path_of(self.dli_fname)) folders.push_back(folder);
  for (const std::string& folder : folders) {
    if (access((folder + "/" + kModule).c_str(), F_OK) == 0) return folder + "/" + kModule;
  }
  return kModule;
}

const OrtApiBase* load() {
  void* module = dlopen(module_path().c_str(), RTLD_NOW | RTLD_NODELETE);
  if (void* base = module ? dlsym(module, "plait_api_base") : nullptr) {
    return static_cast<const OrtApiBase*>(base);
  }
  std::fprintf(stderr,
               "plait: %s. A copy of plait's library for ONNX Runtime's API needs the original's "
               "folder in LD_LIBRARY_PATH; a symbolic link does not.\n",
               dlerror());
  // A null table is how the API says that it cannot serve a client.
  static const OrtApiBase kUnusable{[](uint32_t) noexcept -> const OrtApi* { return nullptr; },
                                    []() noexcept { return "0.0.0"; }};
  return &kUnusable;
}

// Whoever has options to pass has had a table.
OrtStatus* append(OrtSessionOptions* options, const char* provider, const char* device_id) {
  const char* key = "device_id";
  return OrtGetApiBase()
      ->GetApi(ORT_API_VERSION)
      ->SessionOptionsAppendExecutionProvider(options, provider, &key, &device_id, !!device_id);
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApiBase* const base = load();
  return base;
}

[[gnu::visibility("default")]] OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(
    OrtSessionOptions* options, int /*use_arena*/) noexcept {
  return append(options, "CPU", nullptr);
}

[[gnu::visibility("default")]] OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(
    OrtSessionOptions* options, int device_id) noexcept {
  return append(options, "CUDA", std::to_string(device_id).c_str());
}
}
