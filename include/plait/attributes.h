#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/type.h"

namespace plait {

class Builder;
struct AttributeStorage;
template <class T>
struct AttributeHandle;

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Strings = std::vector<std::string>;

/// A fixed setting of a node. Booleans and element types are held as integers.
class Attribute {
 public:
  Attribute(int64_t value);
  template <std::integral T>
  Attribute(T value) : Attribute(static_cast<int64_t>(value)) {}
  Attribute(DType value);
  Attribute(double value);
  Attribute(const char* value);
  Attribute(std::string value);
  Attribute(std::initializer_list<int64_t> values);
  Attribute(Ints values);
  Attribute(Floats values);
  Attribute(Strings values);
  Attribute(Tensor value);
  Attribute(Type value);
  /// A body, for ops such as If and Loop.
  Attribute(const Builder& body);
  PLAIT_DESTROYED_OUT_OF_LINE(Attribute);

 private:
  friend struct AttributeStorage;
  Attribute() = default;

  std::shared_ptr<const AttributeStorage> storage_;
};

/// A node's attributes, by name. A getter throws if the name is missing or holds another kind.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  PLAIT_DESTROYED_OUT_OF_LINE(Attributes);
  Attributes(std::initializer_list<Entry> entries);

  Attributes& set(std::string_view name, Attribute value);
  Attributes& erase(std::string_view name);
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const;
  DType dtype(std::string_view name) const;
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const Floats& floats(std::string_view name) const;
  const Strings& strings(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const Dims& dims(std::string_view name) const;
  const Type& type(std::string_view name) const;
  /// The list, or `fallback` if it is missing or empty.
  Ints ints_or(std::string_view name, Ints fallback) const;
  /// For plait's own ops, whose attributes have typed handles.
  template <class T>
  decltype(auto) operator[](const AttributeHandle<T>& handle) const {
    return handle.read(*this);
  }

  /// In the order of their names.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace plait
