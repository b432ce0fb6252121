// Names of ops and attributes that the compiler checks: op::Conv, op::microsoft::Gelu, attr::axis.
// tools/generate_handles.py writes one for each name in the tables of signatures. A handle is its
// name, so it serves wherever the public API takes a string; but no literal becomes a handle.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "ir/attributes.h"

namespace plait {

struct OpHandle : std::string_view {
  constexpr explicit OpHandle(const char* name) : std::string_view(name) {}
  operator std::string() const { return {data(), size()}; }
};

/// An op that is in no registry, so no file or user can name it. Its one Op is made from this.
struct PrivateOp : OpHandle {
  const char* signature;
};

/// An attribute of any kind.
struct AttributeName : std::string_view {
  constexpr explicit AttributeName(const char* name) : std::string_view(name) {}
  operator std::string() const { return {data(), size()}; }
};

/// An attribute that attrs[handle] reads as a T. Where ops give one name several kinds, the first
/// in the table has the plain name, and the others are like attr::seed_float.
template <class T>
struct AttributeHandle : AttributeName {
  using AttributeName::AttributeName;

  decltype(auto) read(const Attributes& attrs) const {
    if constexpr (std::is_same_v<T, int64_t>) return attrs.integer(*this);
    if constexpr (std::is_same_v<T, bool>) return attrs.flag(*this);
    if constexpr (std::is_same_v<T, DType>) return attrs.dtype(*this);
    if constexpr (std::is_same_v<T, double>) return attrs.real(*this);
    if constexpr (std::is_same_v<T, std::string>) return attrs.text(*this);
    if constexpr (std::is_same_v<T, Ints>) return attrs.ints(*this);
    if constexpr (std::is_same_v<T, Floats>) return attrs.floats(*this);
    if constexpr (std::is_same_v<T, Strings>) return attrs.strings(*this);
    if constexpr (std::is_same_v<T, Tensor>) return attrs.tensor(*this);
    if constexpr (std::is_same_v<T, Dims>) return attrs.dims(*this);
    if constexpr (std::is_same_v<T, Type>) return attrs.type(*this);
    if constexpr (std::is_same_v<T, Graph>) return body_of(attrs, *this);
  }
};

/// The attribute, or `fallback` if the node does not have it.
template <class T>
T value_or(const Attributes& attrs, const AttributeHandle<T>& handle,
           std::type_identity_t<T> fallback = {}) {
  return attrs.has(handle) ? attrs[handle] : fallback;
}

}  // namespace plait
