// The parsed form of an op's signature.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attributes.h"

namespace plait {

/// The types that an input or output may have.
struct TypeSet {
  /// As written, such as "numeric|bool".
  std::string text;
  /// A bit for each DType of a tensor.
  uint64_t dtypes = 0;
  bool sequences = false;
  /// Maps and optionals.
  bool others = false;

  bool allows(DType dtype) const { return dtypes >> static_cast<int>(dtype) & 1; }
  bool allows(const Type& type) const;
  /// Undefined unless the set holds exactly one element type.
  DType only_dtype() const;
};

struct Parameter {
  std::string name;
  /// Empty if it has the op's shared element type.
  std::optional<TypeSet> types;
  bool optional = false;
  bool variadic = false;
};

enum class AttributeKind {
  Int,
  Bool,
  DType,
  Float,
  String,
  Ints,
  Floats,
  Strings,
  Tensor,
  Dims,
  Type,
  Graph
};

struct AttributeSpec {
  std::string name;
  AttributeKind kind;
  bool optional = false;
  std::optional<Attribute> fallback;
};

struct Signature {
  std::string name;
  TypeSet shared;
  std::vector<Parameter> inputs;
  std::vector<AttributeSpec> attributes;
  std::vector<Parameter> outputs;

  /// The parameter that a position belongs to; a variadic one takes all that are left.
  const Parameter& input(size_t position) const;
  const Parameter& output(size_t position) const;
  const AttributeSpec* attribute(std::string_view attribute_name) const;
  /// Checks names and kinds, converts where nothing is lost (an int to a float), fills defaults.
  Attributes complete(const Attributes& given) const;
};

Signature parse_signature(std::string_view text);

}  // namespace plait
