// How a lambda becomes an entry of the API's table, from which no exception escapes.
#pragma once

#include <onnxruntime_c_api.h>

#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "plait/error.h"

namespace plait::c_api {

/// An error with the code that ONNX Runtime gives it. Any other becomes ORT_FAIL.
class Failure : public Error {
 public:
  Failure(OrtErrorCode code, const std::string& text) : Error(text), code(code) {}
  OrtErrorCode code;
};

[[noreturn]] void invalid(const std::string& text);
[[noreturn]] void refuse_null(size_t position);
/// The status for the exception that is being handled, in the name of the entry.
OrtStatus* current_status(const char* entry) noexcept;

/// The caller's array, which may be null only if it is empty.
template <class T>
std::span<T> array_of(T* items, size_t count) {
  if (!items && count > 0) invalid("an array is null");
  return {items, count};
}

/// An item of such an array.
template <class T>
T& item_at(T* pointer) {
  if (!pointer) invalid("an item of an array is null");
  return *pointer;
}

inline std::string text_at(const char* text) {
  return &item_at(text);
}

/// A lambda's parameter that is a reference or a std::string needs a pointer that is not null.
template <class Parameter, class Argument>
Parameter passed(Argument argument, size_t position) {
  if constexpr (std::is_reference_v<Parameter> || std::is_same_v<Parameter, std::string>) {
    if (!argument) refuse_null(position);
  }
  if constexpr (std::is_reference_v<Parameter>) {
    return *argument;
  } else {
    return argument;
  }
}

template <class Body, class Result, class... Parameters, size_t... I, class... Arguments>
Result call(Result (Body::*)(Parameters...) const, std::index_sequence<I...>,
            Arguments... arguments) {
  return Body()(passed<Parameters>(arguments, I)...);
}

template <class Body, class Result, class... Arguments>
auto guarded(Result (*)(Arguments...), const char* entry) {
  static const char* const name = entry;
  return +[](Arguments... arguments) noexcept -> Result {
    constexpr bool has_status = std::is_same_v<Result, OrtStatus*>;
    constexpr std::index_sequence_for<Arguments...> positions;
    try {
      if constexpr (has_status) {
        call(&Body::operator(), positions, arguments...);
      } else {
        return call(&Body::operator(), positions, arguments...);
      }
    } catch (...) {
      if constexpr (has_status) return current_status(name);
    }
    return Result();
  };
}

template <class Pointer>
struct Entry {
  template <class Body>
  void operator=(Body) {
    slot = guarded<Body>(slot, name);
  }

  Pointer& slot;
  const char* name;
};

template <class Pointer>
Entry<Pointer> entry(Pointer& slot, const char* name) {
  return {slot, name};
}

/// As in `PLAIT_ENTRY(IsTensor) = [](const OrtValue& value, int& out) { ... };`. An entry that
/// returns a status has a lambda that returns nothing, and throws.
#define PLAIT_ENTRY(Name) entry(api.Name, #Name)

/// Makes entries succeed and do nothing: those that only tune ONNX Runtime's insides.
template <class... Pointers>
void ignore(Pointers&... slots) {
  ((slots = [](auto...) noexcept -> OrtStatus* { return nullptr; }), ...);
}

/// Makes entries delete their argument.
template <class... Pointers>
void deleting(Pointers&... slots) {
  ((slots = [](auto* object) noexcept { delete object; }), ...);
}

void define_binding(OrtApi& api);
void define_environment(OrtApi& api);
void define_memory(OrtApi& api);
void define_metadata(OrtApi& api);
void define_options(OrtApi& api);
void define_session(OrtApi& api);
void define_types(OrtApi& api);
void define_values(OrtApi& api);

}  // namespace plait::c_api
