#include "ir/signature.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "plait/op/check.h"

namespace plait {
namespace {

// In the order of AttributeKind.
constexpr std::string_view kKindNames[] = {"int",    "bool", "dtype",  "float",
                                           "string", "ints", "floats", "strings",
                                           "tensor", "dims", "type",   "graph"};

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// Splits at any of the separators, but not inside brackets. Empty parts are dropped.
std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i < text.size()) depth += (text[i] == '[') - (text[i] == ']');
    if (i < text.size() && (depth > 0 || separators.find(text[i]) == separators.npos)) continue;
    const std::string_view part = trimmed(text.substr(start, i - start));
    if (!part.empty()) parts.push_back(part);
    start = i + 1;
  }
  return parts;
}

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

TypeSet parse_types(std::string_view text) {
  TypeSet set{std::string(text)};
  for (const std::string_view word : split(text, "|")) {
    const bool all = word == "any" || word == "value";
    const bool floats = all || word == "numeric" || word == "float";
    const bool integers = all || word == "numeric" || word == "integer";
    set.sequences |= word == "sequence" || word == "value";
    set.others |= word == "value";
    if (!floats && !integers && word != "sequence") {
      set.dtypes |= uint64_t{1} << static_cast<int>(dtype_from_name(word));
    }
    for (int i = 1; i <= static_cast<int>(DType::Int2); ++i) {
      const auto dtype = static_cast<DType>(i);
      if (all || (floats && is_float(dtype)) || (integers && is_integer(dtype))) {
        set.dtypes |= uint64_t{1} << i;
      }
    }
  }
  return set;
}

// Takes "[types]" or "<types>" off the end of the text.
std::optional<TypeSet> strip_types(std::string_view& text, char opening) {
  const size_t start = text.find(opening);
  if (start == text.npos) return std::nullopt;
  TypeSet set = parse_types(text.substr(start + 1, text.size() - start - 2));
  text = text.substr(0, start);
  return set;
}

Parameter parse_parameter(std::string_view text) {
  Parameter parameter;
  parameter.variadic = strip_suffix(text, "...");
  parameter.optional = strip_suffix(text, "?");
  parameter.types = strip_types(text, '[');
  parameter.name = text;
  return parameter;
}

template <class T>
T parse_number(std::string_view text) {
  T number{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  require(result.ptr == text.data() + text.size(), "'{}' is not a number", text);
  return number;
}

template <class T>
std::vector<T> parse_list(std::string_view text) {
  std::vector<T> items;
  for (const std::string_view item : split(text.substr(1, text.size() - 2), ",")) {
    if constexpr (std::is_same_v<T, std::string>) {
      items.emplace_back(item);
    } else {
      items.push_back(parse_number<T>(item));
    }
  }
  return items;
}

Attribute parse_default(AttributeKind kind, std::string_view text) {
  switch (kind) {
    case AttributeKind::Int:
      return parse_number<int64_t>(text);
    case AttributeKind::Bool:
      return text == "true";
    case AttributeKind::DType:
      return dtype_from_name(text);
    case AttributeKind::Float:
      return parse_number<double>(text);
    case AttributeKind::String:
      return std::string(text);
    case AttributeKind::Ints:
      return parse_list<int64_t>(text);
    case AttributeKind::Floats:
      return parse_list<double>(text);
    case AttributeKind::Strings:
      return parse_list<std::string>(text);
    default:
      fail("an attribute of this kind can have no default, but has '{}'", text);
  }
}

AttributeSpec parse_attribute(std::string_view text) {
  std::vector<std::string_view> parts = split(text, ":=");
  require(parts.size() >= 2, "'{}' is not of the form 'name: kind'", text);
  AttributeSpec spec{std::string(parts[0])};
  spec.optional = strip_suffix(parts[1], "?");
  const auto* kind = std::ranges::find(kKindNames, parts[1]);
  require(kind != std::end(kKindNames), "'{}' is not a kind of attribute", parts[1]);
  spec.kind = static_cast<AttributeKind>(kind - kKindNames);
  if (parts.size() > 2) spec.fallback = parse_default(spec.kind, parts[2]);
  return spec;
}

template <class... Types>
std::optional<Attribute> if_holds(const Attribute& given) {
  const bool holds = (std::holds_alternative<Types>(data_of(given)) || ...);
  return holds ? std::optional(given) : std::nullopt;
}

std::optional<Attribute> coerce(const Attribute& given, AttributeKind kind) {
  const auto* integer = std::get_if<int64_t>(&data_of(given));
  const auto* ints = std::get_if<Ints>(&data_of(given));
  const auto* text = std::get_if<std::string>(&data_of(given));
  switch (kind) {
    case AttributeKind::Int:
    case AttributeKind::Bool:
      return if_holds<int64_t>(given);
    case AttributeKind::DType:
      return text ? Attribute(dtype_from_name(*text)) : if_holds<int64_t>(given);
    case AttributeKind::Float:
      return integer ? Attribute(static_cast<double>(*integer)) : if_holds<double>(given);
    case AttributeKind::String:
      return if_holds<std::string>(given);
    case AttributeKind::Ints:
      return integer ? Attribute(Ints{*integer}) : if_holds<Ints>(given);
    case AttributeKind::Floats:
      return ints ? Attribute(Floats(ints->begin(), ints->end())) : if_holds<Floats>(given);
    case AttributeKind::Strings:
      return ints && ints->empty() ? Attribute(Strings()) : if_holds<Strings>(given);
    case AttributeKind::Tensor:
      return if_holds<Tensor>(given);
    case AttributeKind::Dims:
      if (ints) return attribute_of(Dims(ints->begin(), ints->end()));
      return if_holds<Dims>(given);
    case AttributeKind::Type:
      return if_holds<Type>(given);
    default:
      return if_holds<std::shared_ptr<const Graph>, std::shared_ptr<Scope>>(given);
  }
}

}  // namespace

bool TypeSet::allows(const Type& type) const {
  if (others) return true;
  if (type.dtype == DType::Undefined && type.kind != Kind::None) return true;  // not known yet
  if (type.kind == Kind::Sequence) return sequences;
  return type.kind == Kind::Tensor && allows(type.dtype);
}

DType TypeSet::only_dtype() const {
  return static_cast<DType>(std::has_single_bit(dtypes) ? std::countr_zero(dtypes) : 0);
}

const Parameter& Signature::input(size_t position) const {
  return inputs[std::min(position, inputs.size() - 1)];
}

const Parameter& Signature::output(size_t position) const {
  return outputs[std::min(position, outputs.size() - 1)];
}

const AttributeSpec* Signature::attribute(std::string_view attribute_name) const {
  const auto spec = std::ranges::find(attributes, attribute_name, &AttributeSpec::name);
  return spec == attributes.end() ? nullptr : &*spec;
}

Attributes Signature::complete(const Attributes& given) const {
  for (const auto& entry : given) {
    if (attribute(entry.first)) continue;
    Strings known;
    for (const AttributeSpec& spec : attributes) known.push_back(spec.name);
    fail("has no attribute '{}'; its attributes are {}", entry.first, known);
  }
  Attributes result = given;
  for (const AttributeSpec& spec : attributes) {
    if (const Attribute* value = given.find(spec.name)) {
      const std::optional<Attribute> converted = coerce(*value, spec.kind);
      require(converted.has_value(), "the attribute '{}' must be of kind {}", spec.name,
              kKindNames[static_cast<int>(spec.kind)]);
      result.set(spec.name, *converted);
    } else if (spec.fallback) {
      result.set(spec.name, *spec.fallback);
    } else {
      require(spec.optional, "needs the attribute '{}'", spec.name);
    }
  }
  return result;
}

Signature parse_signature(std::string_view text) {
  const size_t open = text.find('('), close = text.find(") ->");
  require(open < close && close != text.npos, "'{}' is not of the form 'Name(...) -> ...'", text);
  Signature signature;
  std::string_view head = text.substr(0, open);
  static const TypeSet any_tensor = parse_types("any");
  signature.shared = strip_types(head, '<').value_or(any_tensor);
  signature.name = head;
  for (const std::string_view item : split(text.substr(open + 1, close - open - 1), ",;")) {
    if (item.find(':') == item.npos) {
      signature.inputs.push_back(parse_parameter(item));
    } else {
      signature.attributes.push_back(parse_attribute(item));
    }
  }
  for (const std::string_view item : split(text.substr(close + 4), ",")) {
    signature.outputs.push_back(parse_parameter(item));
  }
  require(!signature.outputs.empty(), "'{}' has no outputs", text);
  return signature;
}

}  // namespace plait
