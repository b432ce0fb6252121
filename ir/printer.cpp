// graph main(x: float32[batch, 4]) {
//   weight w: float32[4, 2]
//   %2: float32[batch, 2] = MatMul(x, w)
//   y: float32[batch, 2] = Softmax(%2, axis=0)  # the node's name
//   return y
// }
#include "ir/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "ir/convert.h"
#include "ir/op.h"
#include "ir/survey.h"
#include "plait/op/check.h"

namespace plait {
namespace {

// Longer tensors and lists are shown by their size.
constexpr int64_t kMaxShownElements = 16;

std::string quote(const std::string& text) {
  return fmt::format("{:?}", text);
}

// Quoted if it could be taken for a part of the notation.
std::string name_text(const std::string& name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '.' || c == '/' || c == '-';
  };
  return name != "_" && std::ranges::all_of(name, is_plain) ? name : quote(name);
}

std::string joined(const Strings& parts) {
  return fmt::to_string(fmt::join(parts, ", "));
}

template <class T>
std::string element_text(const T& element) {
  if constexpr (std::is_same_v<T, std::string>) {
    return quote(element);
  } else {
    return to_text(element);
  }
}

template <class List>
std::string list_text(const List& list) {
  if (std::ssize(list) > kMaxShownElements) return message("[{} items]", list.size());
  Strings items;
  for (const auto& item : list) items.push_back(element_text(item));
  return message("[{}]", joined(items));
}

std::string attribute_text(const Attribute& attribute, const AttributeSpec* spec) {
  const auto text_of = [&]<class T>(const T& value) -> std::string {
    if constexpr (std::is_same_v<T, int64_t>) {
      if (spec && spec->kind == AttributeKind::DType) return to_string(static_cast<DType>(value));
      if (spec && spec->kind == AttributeKind::Bool) return value ? "true" : "false";
      return to_text(value);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return tensor_text(value);
    } else if constexpr (requires { value.get(); }) {
      return "graph";
    } else if constexpr (requires { typename T::value_type; } && !std::is_same_v<T, std::string>) {
      return list_text(value);
    } else {
      return element_text(value);
    }
  };
  return std::visit(text_of, data_of(attribute));
}

class Printer {
 public:
  Printer(const Graph& graph, std::string& text, int depth)
      : graph_(graph), text_(text), depth_(depth) {}

  void print(const std::string& heading) {
    Strings inputs;
    for (const Graph::Input& input : graph_.inputs) {
      const std::string fallback = input.fallback ? " = " + tensor_text(*input.fallback) : "";
      inputs.push_back(definition(input.value) + fallback);
    }
    line(0, message("{}({}) {", heading, joined(inputs)));
    for (const ValueId weight : graph_.weights) line(1, "weight " + definition(weight));
    for (const Node& node : graph_.nodes) print_node(node);
    Strings outputs;
    for (const Graph::Output& output : graph_.outputs) {
      const bool renamed = !output.name.empty() && output.name != graph_.values[output.value].name;
      outputs.push_back((renamed ? name_text(output.name) + " = " : "") + reference(output.value));
    }
    line(1, "return " + joined(outputs));
    line(0, "}");
  }

 private:
  void line(size_t indent, const std::string& content) {
    text_.append(2 * (depth_ + indent), ' ').append(content).append("\n");
  }

  std::string reference(ValueId value) const {
    if (value == kAbsent) return "_";
    const std::string& name = graph_.values[value].name;
    return name.empty() ? message("%{}", value) : name_text(name);
  }

  std::string definition(ValueId value) const {
    if (value == kAbsent) return "_";
    return message("{}: {}", reference(value), static_cast<const Type&>(graph_.fact(value)));
  }

  void print_node(const Node& node) {
    Strings outputs, arguments, captures;
    for (const ValueId output : node.outputs) outputs.push_back(definition(output));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_capture = i + node.captures >= node.inputs.size();
      (is_capture ? captures : arguments).push_back(reference(node.inputs[i]));
    }
    for (std::string& text : attribute_texts(node)) arguments.push_back(std::move(text));
    std::string content =
        message("{} = {}({})", joined(outputs), node.op->name(), joined(arguments));
    if (!captures.empty()) content += message(" capturing ({})", joined(captures));
    if (!node.name.empty()) content += "  # " + name_text(node.name);
    line(1, content);
    for (const auto& [name, attribute] : node.attrs) {
      const Graph* body = body_in(attribute);
      if (!body) continue;
      const std::string heading = body->name.empty() ? name : name + " " + name_text(body->name);
      Printer(*body, text_, depth_ + 2).print(heading);
    }
  }

  const Graph& graph_;
  std::string& text_;
  int depth_;
};

}  // namespace

std::string tensor_text(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (tensor.kind() != Kind::Tensor || tensor.size() > kMaxShownElements) return to_string(tensor);
  if (dtype == DType::String) return list_text(tensor.values<std::string>());
  if (dtype == DType::UInt64) return list_text(tensor.values<uint64_t>());
  if (is_float(dtype)) return list_text(to_floats(tensor));
  return is_integer(dtype) || dtype == DType::Bool ? list_text(to_ints(tensor)) : to_string(tensor);
}

Strings attribute_texts(const Node& node) {
  Strings texts;
  for (const auto& [name, attribute] : node.attrs) {
    if (body_in(attribute)) continue;
    const AttributeSpec* spec = node.op->signature.attribute(name);
    const std::string value = attribute_text(attribute, spec);
    const bool is_default =
        spec && spec->fallback && attribute_text(*spec->fallback, spec) == value;
    if (!is_default) texts.push_back(message("{}={}", name, value));
  }
  return texts;
}

std::string print(const Graph& graph) {
  std::string text;
  Printer(graph, text, 0).print(graph.name.empty() ? "graph" : "graph " + name_text(graph.name));
  return text;
}

}  // namespace plait
