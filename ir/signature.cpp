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

constexpr std::string_view kSpaces = " \t\r\n";

bool is_among(char letter, std::string_view letters) {
  return letters.find(letter) != letters.npos;
}

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_among(text.front(), kSpaces)) text.remove_prefix(1);
  while (!text.empty() && is_among(text.back(), kSpaces)) text.remove_suffix(1);
  return text;
}

// The position of the first separator that is outside brackets and quotes, or else the text's size.
size_t find_separator(std::string_view text, std::string_view separators) {
  bool in_brackets = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (is_among(text[i], "\"'")) {
      i = text.find(text[i], i + 1);
      require(i != text.npos, "a quote is not closed in '{}'", text);
    } else if (is_among(text[i], "[]")) {
      require(in_brackets == (text[i] == ']'), "the brackets do not match in '{}'", text);
      in_brackets = !in_brackets;
    } else if (!in_brackets && is_among(text[i], separators)) {
      return i;
    }
  }
  require(!in_brackets, "the brackets do not match in '{}'", text);
  return text.size();
}

// Takes what lies before the first separator off the text, and the separator with it.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const size_t end = find_separator(text, separators);
  const std::string_view part = text.substr(0, end);
  text = trimmed(text.substr(std::min(end + 1, text.size())));
  return trimmed(part);
}

// Empty parts are dropped.
std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = take_until(text, separators);
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

bool contains_separator(std::string_view text, std::string_view separators) {
  return find_separator(text, separators) < text.size();
}

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text = trimmed(text.substr(0, text.size() - suffix.size()));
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
std::optional<TypeSet> strip_types(std::string_view& text, char opening, char closing) {
  const size_t start = text.find(opening);
  if (start == text.npos) return std::nullopt;
  require(text.back() == closing, "'{}' needs to end with '{}', after its types", text,
          std::string(1, closing));
  TypeSet set = parse_types(trimmed(text.substr(start + 1, text.size() - start - 2)));
  require(set.dtypes != 0 || set.sequences, "'{}' names no types", text);
  text = trimmed(text.substr(0, start));
  return set;
}

Parameter parse_parameter(std::string_view text) {
  Parameter parameter;
  parameter.variadic = strip_suffix(text, "...");
  parameter.optional = strip_suffix(text, "?");
  parameter.types = strip_types(text, '[', ']');
  parameter.name = text;
  return parameter;
}

template <class T>
T parse_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error != std::errc::result_out_of_range, "'{}' is out of range", text);
  require(error == std::errc() && end == text.data() + text.size(), "'{}' is not {}", text,
          std::is_integral_v<T> ? "an integer" : "a number");
  return number;
}

bool parse_bool(std::string_view text) {
  if (text == "true" || text == "True" || text == "1") return true;
  require(text == "false" || text == "False" || text == "0", "'{}' is not true or false", text);
  return false;
}

// Quotes are needed only around punctuation, or nothing.
std::string parse_string(std::string_view text) {
  const bool is_quoted = text.size() >= 2 && is_among(text[0], "\"'") && text.back() == text[0];
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

template <class T>
std::vector<T> parse_list(std::string_view text, T (*parse_item)(std::string_view)) {
  require(text.starts_with('[') && text.ends_with(']'), "'{}' is not a list in brackets", text);
  std::vector<T> items;
  for (const std::string_view item : split(text.substr(1, text.size() - 2), ",")) {
    items.push_back(parse_item(item));
  }
  return items;
}

Attribute parse_default(AttributeKind kind, std::string_view text) {
  switch (kind) {
    case AttributeKind::Int:
      return parse_number<int64_t>(text);
    case AttributeKind::Bool:
      return parse_bool(text);
    case AttributeKind::DType:
      return dtype_from_name(parse_string(text));
    case AttributeKind::Float:
      return parse_number<double>(text);
    case AttributeKind::String:
      return parse_string(text);
    case AttributeKind::Ints:
      return parse_list(text, parse_number<int64_t>);
    case AttributeKind::Floats:
      return parse_list(text, parse_number<double>);
    case AttributeKind::Strings:
      return parse_list(text, parse_string);
    default:
      fail("an attribute of this kind can have no default, but has '{}'", text);
  }
}

AttributeSpec parse_attribute(std::string_view text) {
  std::string_view rest = text;
  AttributeSpec spec{std::string(take_until(rest, ":"))};
  std::string_view kind_name = take_until(rest, "=");
  const bool has_name = !spec.name.empty() && spec.name.find_first_of(kSpaces) == spec.name.npos;
  require(has_name && !kind_name.empty() && !text.ends_with('='),
          "'{}' is not of the form 'name: kind' or 'name: kind = default'", text);
  spec.optional = strip_suffix(kind_name, "?");
  const auto* kind = std::ranges::find(kKindNames, kind_name);
  require(kind != std::end(kKindNames), "'{}' is not a kind of attribute", kind_name);
  spec.kind = static_cast<AttributeKind>(kind - kKindNames);
  if (!rest.empty()) spec.fallback = parse_default(spec.kind, rest);
  return spec;
}

void add_input_or_attribute(Signature& signature, std::string_view text) {
  if (!contains_separator(text, ":=")) {
    signature.inputs.push_back(parse_parameter(text));
    return;
  }
  AttributeSpec spec = parse_attribute(text);
  require(!signature.attribute(spec.name), "the op {} has two attributes named '{}'",
          signature.name, spec.name);
  signature.attributes.push_back(std::move(spec));
}

// In F(x[float32]) -> y, no input has the shared type that y has, so it can only mean x's. Where
// the inputs may differ in type, it stays open, for the op's rules to settle.
void share_type_of_inputs(Signature& signature) {
  const auto is_shared = [](const Parameter& parameter) { return !parameter.types; };
  std::vector<Parameter>& inputs = signature.inputs;
  if (inputs.empty() || std::ranges::any_of(inputs, is_shared)) return;
  if (std::ranges::none_of(signature.outputs, is_shared)) return;
  const TypeSet first = *inputs[0].types;
  const auto is_like_first = [&](const Parameter& input) {
    return input.types->dtypes == first.dtypes;
  };
  if (first.only_dtype() != DType::Undefined && std::ranges::all_of(inputs, is_like_first)) {
    signature.shared = first;
  } else if (inputs.size() == 1 && !inputs[0].variadic) {
    signature.shared = first;
    inputs[0].types.reset();
  }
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
  std::string_view rest = text;
  std::string_view head = take_until(rest, "(");
  const std::string_view arguments = take_until(rest, ")");
  require(rest.starts_with("->"), "'{}' is not of the form 'Name(...) -> ...'", text);
  const std::optional<TypeSet> shared = strip_types(head, '<', '>');
  static const TypeSet any_tensor = parse_types("any");
  Signature signature;
  signature.name = head;
  signature.shared = shared.value_or(any_tensor);
  for (const std::string_view item : split(arguments, ",;")) {
    add_input_or_attribute(signature, item);
  }
  for (const std::string_view item : split(rest.substr(2), ",")) {
    signature.outputs.push_back(parse_parameter(item));
  }
  require(!signature.outputs.empty(), "'{}' has no outputs", text);
  if (!shared) share_type_of_inputs(signature);
  return signature;
}

}  // namespace plait
