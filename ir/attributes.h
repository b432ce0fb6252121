// What an Attribute holds.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "plait/attributes.h"

namespace plait {

class Scope;
struct Graph;

/// A body is a Scope until its node is added, and a Graph from then on.
using AttributeData =
    std::variant<int64_t, double, std::string, Ints, Floats, Strings, Tensor, Dims, Type,
                 std::shared_ptr<const Graph>, std::shared_ptr<Scope>>;

struct AttributeStorage {
  AttributeData data;

  static Attribute make(AttributeData data);
  static const AttributeStorage& of(const Attribute& attribute) { return *attribute.storage_; }
};

Attribute attribute_of(AttributeData data);
inline const AttributeData& data_of(const Attribute& attribute) {
  return AttributeStorage::of(attribute).data;
}
/// Throws if the name is missing or holds another kind, as the getters of Attributes do.
const Graph& body_of(const Attributes& attrs, std::string_view name);

}  // namespace plait
