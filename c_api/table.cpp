// The API's table, and its statuses. An entry that no other file defines says that it is missing.
#include <algorithm>
#include <array>
#include <cstdio>

#include "c_api/entry.h"
#include "entry_names.h"
#include "plait/version.h"

struct OrtStatus {
  OrtErrorCode code;
  std::string text;
};

namespace plait::c_api {
namespace {

// The newest release whose clients plait was tried with. They compare it with their least.
constexpr const char* kRelease = "1.32.0";

// A null status means success, so there has to be one that takes no memory to make.
OrtStatus out_of_memory{ORT_FAIL, "out of memory"};

OrtStatus* new_status(OrtErrorCode code, std::initializer_list<const char*> pieces) noexcept {
  try {
    std::string text;
    for (const char* piece : pieces) text += piece;
    return new OrtStatus{code, std::move(text)};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

OrtStatus* not_implemented(const char* entry) noexcept {
  return new_status(ORT_NOT_IMPLEMENTED, {entry, " is not implemented in plait"});
}

template <size_t N>
struct Name {
  constexpr Name(const char (&name)[N]) { std::copy_n(name, N, text); }
  char text[N];
};

/// An entry that has no status to return gives an empty text, or zero.
template <Name name, class Result, class... Arguments>
auto missing(Result (*)(Arguments...)) {
  return +[](Arguments...) noexcept -> Result {
    if constexpr (std::is_same_v<Result, OrtStatus*>) {
      return not_implemented(name.text);
    } else if constexpr (std::is_same_v<Result, const char*>) {
      return "";
    } else {
      return Result();
    }
  };
}

/// One of the API's tables, and after it the entries that newer releases may have added.
template <class Api>
struct Table {
  using Function = OrtStatus* (*)() noexcept;
  static constexpr size_t kRoom = 512;

  Api api = {};
  std::array<Function, kRoom> newer;
};

OrtStatus* newer_entry(size_t index) noexcept {
  char text[96];
  std::snprintf(text, sizeof text, "entry %zu of those added after API version %d", index + 1,
                ORT_API_VERSION);
  return not_implemented(text);
}

template <size_t... I>
constexpr Table<OrtApi>::Function kNewerEntry = []() noexcept { return newer_entry(I...); };

template <size_t... I>
auto newer_entries(std::index_sequence<I...>) {
  return std::array{kNewerEntry<I>...};
}

#define PLAIT_MISSING(Name) table->api.Name = missing<#Name>(table->api.Name);
#define PLAIT_COUNT(Name) +1
#define PLAIT_EMPTY_TABLE(Api)                                                            \
  [] {                                                                                    \
    static_assert(sizeof(Api) == (0 PLAIT_EACH_OF_##Api(PLAIT_COUNT)) * sizeof(void*));   \
    auto* table =                                                                         \
        new Table<Api>{{}, newer_entries(std::make_index_sequence<Table<Api>::kRoom>())}; \
    PLAIT_EACH_OF_##Api(PLAIT_MISSING);                                                   \
    return &table->api;                                                                   \
  }()

void define_statuses(OrtApi& api) {
  api.CreateStatus = [](OrtErrorCode code, const char* text) noexcept {
    return new_status(code, {text ? text : ""});
  };
  PLAIT_ENTRY(GetErrorCode) = [](const OrtStatus* status) {
    return status ? status->code : ORT_OK;
  };
  PLAIT_ENTRY(GetErrorMessage) = [](const OrtStatus* status) {
    return status ? status->text.c_str() : "";
  };
  PLAIT_ENTRY(ReleaseStatus) = [](OrtStatus* status) {
    if (status != &out_of_memory) delete status;
  };
}

// Bindings read these tables when they start. GetTrainingApi stays null, which the API allows.
void define_other_tables(OrtApi& api) {
  static const OrtCompileApi* const compile = PLAIT_EMPTY_TABLE(OrtCompileApi);
  static const OrtEpApi* const providers = PLAIT_EMPTY_TABLE(OrtEpApi);
  static const OrtInteropApi* const interop = PLAIT_EMPTY_TABLE(OrtInteropApi);
  static const OrtModelEditorApi* const editor = PLAIT_EMPTY_TABLE(OrtModelEditorApi);
  PLAIT_ENTRY(GetCompileApi) = [] { return compile; };
  PLAIT_ENTRY(GetEpApi) = [] { return providers; };
  PLAIT_ENTRY(GetInteropApi) = [] { return interop; };
  PLAIT_ENTRY(GetModelEditorApi) = [] { return editor; };
}

const OrtApi* make_api() {
  OrtApi& api = *PLAIT_EMPTY_TABLE(OrtApi);
  static const std::string build = std::string("plait ") + version();
  PLAIT_ENTRY(GetBuildInfoString) = [] { return build.c_str(); };
  for (const auto define :
       {define_statuses, define_other_tables, define_binding, define_environment, define_memory,
        define_metadata, define_options, define_session, define_types, define_values}) {
    define(api);
  }
  return &api;
}

// A table only grows from one version to the next, so one serves them all.
const OrtApi* get_api(uint32_t version) noexcept {
  static const OrtApi* const api = make_api();
  return version > 0 ? api : nullptr;
}

}  // namespace

void invalid(const std::string& text) {
  throw Failure(ORT_INVALID_ARGUMENT, text);
}

void refuse_null(size_t position) {
  invalid("argument " + std::to_string(position + 1) + " is null");
}

OrtStatus* current_status(const char* entry) noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return new_status(failure.code, {entry, ": ", failure.what()});
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return new_status(ORT_FAIL, {entry, ": ", error.what()});
  } catch (...) {
    return new_status(ORT_RUNTIME_EXCEPTION, {entry, ": an exception of an unknown type"});
  }
}

}  // namespace plait::c_api

/// What loader.cpp looks up.
extern "C" [[gnu::visibility("default")]] const OrtApiBase plait_api_base{
    plait::c_api::get_api, []() noexcept { return plait::c_api::kRelease; }};
