#include "ir/fact.h"

#include <algorithm>

#include "ir/convert.h"
#include "ir/dims.h"
#include "plait/op/check.h"

namespace plait {
namespace {

Dims join(const Dims& a, const Dims& b) {
  Dims joined = a;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!(a[i] == b[i])) joined[i] = Dim::unknown();
  }
  return joined;
}

}  // namespace

std::string to_string(const Type& type) {
  std::string text = to_string(type.dtype) + (type.shape ? to_text(*type.shape) : "[...]");
  if (type.key != DType::Undefined) text = message("map({}, {})", type.key, type.dtype);
  if (type.kind == Kind::Sequence) text = message("sequence({})", text);
  if (type.kind == Kind::None) return "none";
  return type.optional ? message("optional({})", text) : text;
}

bool Fact::has_static_shape() const {
  return kind == Kind::Tensor && !optional && dtype != DType::Undefined && shape &&
         is_static(*shape);
}

std::optional<Dims> Fact::symbolic_elements() const {
  if (!has_static_shape() || !(is_integer(dtype) || dtype == DType::Bool)) return std::nullopt;
  const Dim count = product(*shape);
  if (!provably_le(count, kMaxTrackedElements)) return std::nullopt;
  if (!value) return elements ? *elements : Dims(count.value(), Dim::unknown());
  Dims known = to_dims(to_ints(*value));
  for (Dim& element : known) {
    if (dtype == DType::UInt64 && element.value() < 0) element = Dim::unknown();
  }
  return known;
}

Type type_of(const Tensor& tensor) {
  Type type{.dtype = tensor.dtype(), .kind = tensor.kind()};
  if (tensor.kind() == Kind::Tensor) type.shape = to_dims(tensor.shape());
  if (tensor.kind() == Kind::None) type.optional = true;
  if (tensor.kind() == Kind::Map) type.key = tensor.items()[0].dtype();
  if (tensor.kind() == Kind::Sequence && !tensor.items().empty()) {
    type.key = type_of(tensor.items()[0]).key;
  }
  return type;
}

Fact fact_of(const Tensor& tensor) {
  Fact fact = type_of(tensor);
  if (tensor.kind() == Kind::Tensor) fact.value = tensor;
  return fact;
}

Fact join(const Fact& a, const Fact& b) {
  const auto says_nothing = [](const Fact& fact) {
    return fact.kind == Kind::None || fact.dtype == DType::Undefined;
  };
  Fact joined = static_cast<const Type&>(says_nothing(a) ? b : a);
  joined.optional = a.optional || b.optional;
  if (a.kind == Kind::None || b.kind == Kind::None) return joined;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) {
    joined.shape.reset();
    return joined;
  }
  joined.shape = join(*a.shape, *b.shape);
  if (a.value && b.value && identical(*a.value, *b.value)) {
    joined.value = a.value;
  } else if (joined.has_static_shape() && (a.elements || b.elements)) {
    const std::optional<Dims> left = a.symbolic_elements(), right = b.symbolic_elements();
    if (left && right) joined.elements = join(*left, *right);
  }
  return joined;
}

Fact::~Fact() = default;

}  // namespace plait
