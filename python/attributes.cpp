#include "python/attributes.h"

#include "plait/builder.h"
#include "python/arrays.h"

namespace plait::python {
namespace {

// Python's own numbers in the place of NumPy's and PyTorch's, whose floats a cast would truncate.
nb::object plain(nb::handle value) {
  return nb::hasattr(value, "tolist") ? value.attr("tolist")() : nb::borrow(value);
}

nb::object with_plain_items(nb::handle value) {
  if (!is_list(value)) return plain(value);
  nb::list items;
  for (const nb::handle item : value) items.append(plain(item));
  return items;
}

template <class T>
T cast_or_fail(nb::handle value, const char* wanted) {
  T result{};
  if (!nb::try_cast(with_plain_items(value), result)) {
    fail("needs {}, got {}", wanted, to_string(nb::repr(value)));
  }
  return result;
}

Attribute to_attribute(nb::handle value, AttributeKind kind) {
  switch (kind) {
    case AttributeKind::Int:
    case AttributeKind::Bool:
      return cast_or_fail<int64_t>(value, "an integer or a boolean");
    case AttributeKind::DType:
      if (PyLong_Check(value.ptr())) return cast_or_fail<int64_t>(value, "an element type");
      return to_dtype(value);
    case AttributeKind::Float:
      return cast_or_fail<double>(value, "a number");
    case AttributeKind::String:
      return to_string(value);
    case AttributeKind::Ints:
      return cast_or_fail<Ints>(value, "a list of integers");
    case AttributeKind::Floats:
      return cast_or_fail<Floats>(value, "a list of numbers");
    case AttributeKind::Strings:
      return cast_or_fail<Strings>(value, "a list of strings");
    case AttributeKind::Tensor:
      return to_tensor(value);
    case AttributeKind::Dims:
      return attribute_of(to_dims(value));
    case AttributeKind::Type:
      return cast_or_fail<Type>(value, "a plait.Type");
    case AttributeKind::Graph:
      return cast_or_fail<Builder>(nb::getattr(value, "_core", value), "a Builder");
  }
  fail("has an unknown kind");
}

nb::object attribute_to_python(const Attributes& attrs, const AttributeSpec& spec) {
  if (!attrs.has(spec.name)) return nb::none();
  switch (spec.kind) {
    case AttributeKind::Int:
      return nb::cast(attrs.integer(spec.name));
    case AttributeKind::Bool:
      return nb::cast(attrs.flag(spec.name));
    case AttributeKind::DType:
      return to_numpy_dtype(attrs.dtype(spec.name));
    case AttributeKind::Float:
      return nb::cast(attrs.real(spec.name));
    case AttributeKind::String:
      return to_str(attrs.text(spec.name));
    case AttributeKind::Ints:
      return nb::cast(attrs.ints(spec.name));
    case AttributeKind::Floats:
      return nb::cast(attrs.floats(spec.name));
    case AttributeKind::Strings:
      return nb::cast(attrs.strings(spec.name));
    case AttributeKind::Tensor:
      return to_python(attrs.tensor(spec.name).clone());
    case AttributeKind::Type:
      return nb::cast(Type(attrs.type(spec.name)));
    default:
      fail("Python cannot take an attribute of the kind of '{}'", spec.name);
  }
}

}  // namespace

Attributes to_attributes(const Signature& signature, const nb::dict& attributes) {
  Attributes attrs;
  for (const auto [key, value] : attributes) {
    if (value.is_none()) continue;
    const std::string attribute = to_string(key);
    const AttributeSpec* spec = signature.attribute(attribute);
    try {
      // The Builder refuses a name that the op does not have, whatever its value.
      attrs.set(attribute, spec ? to_attribute(value, spec->kind) : Attribute(0));
    } catch (...) {
      rethrow_about(message("{}: attribute '{}'", signature.name, attribute));
    }
  }
  return attrs;
}

nb::dict to_python(const Signature& signature, const Attributes& attrs) {
  nb::dict attributes;
  for (const AttributeSpec& spec : signature.attributes) {
    attributes[to_str(spec.name)] = attribute_to_python(attrs, spec);
  }
  return attributes;
}

}  // namespace plait::python
