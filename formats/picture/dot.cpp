#include "formats/picture/dot.h"

#include "ir/op.h"
#include "ir/survey.h"
#include "plait/op/check.h"

namespace plait::picture {
namespace {

// A quoted label. Graphviz would read escapes and HTML entities in the model's names.
std::string label(const Strings& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!text.empty()) text += "\\n";
    for (const char c : line) {
      if (c == '"' || c == '\\') text += '\\';
      text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
      if (c == '&') text += "amp;";
    }
  }
  return message("label=\"{}\"", text);
}

// Every vertex's identifier starts with `prefix`, which tells the bodies apart.
class DotWriter {
 public:
  DotWriter(const Graph& graph, std::string prefix, std::string& text)
      : graph_(graph), prefix_(std::move(prefix)), text_(text) {}

  void write() {
    for (const Graph::Input& input : graph_.inputs) write_source(input.value, "ellipse");
    for (const ValueId weight : graph_.weights) write_source(weight, "note");
    for (size_t index = 0; index < graph_.nodes.size(); ++index) write_node(index);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const std::string vertex = message("{}out{}", prefix_, i);
      text_ += message("  {} [shape=ellipse, {}];\n", vertex, label({graph_.outputs[i].name}));
      write_edge(graph_.outputs[i].value, vertex);
    }
  }

 private:
  std::string vertex_of(ValueId value) const {
    const int producer = graph_.values[value].producer;
    return producer == kNoNode ? message("{}v{}", prefix_, value)
                               : message("{}n{}", prefix_, producer);
  }

  void write_source(ValueId value, const char* shape) {
    text_ += message("  {} [shape={}, {}];\n", vertex_of(value), shape,
                     label({graph_.values[value].name}));
  }

  void write_edge(ValueId value, const std::string& to) {
    const Type& type = graph_.fact(value);
    text_ += message("  {} -> {} [{}];\n", vertex_of(value), to, label({to_string(type)}));
  }

  void write_node(size_t index) {
    const Node& node = graph_.nodes[index];
    const std::string vertex = message("{}n{}", prefix_, index);
    text_ += message("  {} [shape=box, {}];\n", vertex, label({node.op->name(), node.name}));
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) write_edge(input, vertex);
    }
    for (const auto& [name, attribute] : node.attrs) {
      const Graph* body = body_in(attribute);
      if (!body) continue;
      const std::string prefix = message("{}_{}_", vertex, name);
      text_ += message("  subgraph cluster_{} {\n  {};\n", prefix, label({name, body->name}));
      DotWriter(*body, prefix, text_).write();
      text_ += "  }\n";
      for (size_t i = 0; i < body->outputs.size(); ++i) {
        text_ += message("  {}out{} -> {} [style=dashed];\n", prefix, i, vertex);
      }
    }
  }

  const Graph& graph_;
  std::string prefix_;
  std::string& text_;
};

}  // namespace

std::string to_dot(const Graph& graph) {
  std::string text = "digraph {\n";
  DotWriter(graph, "", text).write();
  return text + "}\n";
}

}  // namespace plait::picture
