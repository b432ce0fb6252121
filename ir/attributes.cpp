#include "ir/attributes.h"

#include <algorithm>

#include "plait/op/check.h"

namespace plait {
namespace {

template <class T>
const T& get(const Attributes& attrs, std::string_view name, const char* kind) {
  const Attribute* attribute = attrs.find(name);
  require(attribute != nullptr, "needs the attribute '{}'", name);
  const T* value = std::get_if<T>(&data_of(*attribute));
  require(value != nullptr, "the attribute '{}' must be {}", name, kind);
  return *value;
}

}  // namespace

Attribute AttributeStorage::make(AttributeData data) {
  Attribute attribute;
  attribute.storage_ = std::make_shared<const AttributeStorage>(AttributeStorage{std::move(data)});
  return attribute;
}

Attribute::Attribute(int64_t value) : Attribute(attribute_of(value)) {}
Attribute::Attribute(DType value) : Attribute(static_cast<int64_t>(value)) {}
Attribute::Attribute(double value) : Attribute(attribute_of(value)) {}
Attribute::Attribute(const char* value) : Attribute(std::string(value)) {}
Attribute::Attribute(std::string value) : Attribute(attribute_of(std::move(value))) {}
Attribute::Attribute(std::initializer_list<int64_t> values) : Attribute(Ints(values)) {}
Attribute::Attribute(Ints values) : Attribute(attribute_of(std::move(values))) {}
Attribute::Attribute(Floats values) : Attribute(attribute_of(std::move(values))) {}
Attribute::Attribute(Strings values) : Attribute(attribute_of(std::move(values))) {}
Attribute::Attribute(Tensor value) : Attribute(attribute_of(std::move(value))) {}
Attribute::Attribute(Type value) : Attribute(attribute_of(std::move(value))) {}

Attributes::Attributes() = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

Attributes& Attributes::set(std::string_view name, Attribute value) {
  const auto place = std::ranges::lower_bound(entries_, name, {}, &Entry::first);
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
  return *this;
}

Attributes& Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
  return *this;
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name) const {
  return get<int64_t>(*this, name, "an integer");
}

bool Attributes::flag(std::string_view name) const {
  return integer(name) != 0;
}

DType Attributes::dtype(std::string_view name) const {
  const int64_t number = integer(name);
  require(0 <= number && number <= static_cast<int64_t>(DType::Int2),
          "the attribute '{}' must be an element type, got {}", name, number);
  return static_cast<DType>(number);
}

double Attributes::real(std::string_view name) const {
  return get<double>(*this, name, "a number");
}

const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(*this, name, "a string");
}

const Ints& Attributes::ints(std::string_view name) const {
  return get<Ints>(*this, name, "a list of integers");
}

const Floats& Attributes::floats(std::string_view name) const {
  return get<Floats>(*this, name, "a list of numbers");
}

const Strings& Attributes::strings(std::string_view name) const {
  return get<Strings>(*this, name, "a list of strings");
}

const Tensor& Attributes::tensor(std::string_view name) const {
  return get<Tensor>(*this, name, "a tensor");
}

const Dims& Attributes::dims(std::string_view name) const {
  return get<Dims>(*this, name, "a list of dimensions");
}

const Type& Attributes::type(std::string_view name) const {
  return get<Type>(*this, name, "a type");
}

Ints Attributes::ints_or(std::string_view name, Ints fallback) const {
  if (has(name) && !ints(name).empty()) return ints(name);
  return fallback;
}

const Graph& body_of(const Attributes& attrs, std::string_view name) {
  return *get<std::shared_ptr<const Graph>>(attrs, name, "a graph");
}

Attribute::~Attribute() = default;
Attributes::~Attributes() = default;

Attribute attribute_of(AttributeData data) {
  return AttributeStorage::make(std::move(data));
}

}  // namespace plait
