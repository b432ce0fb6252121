#include "formats/picture/diagram.h"

#include <algorithm>
#include <set>

#include "ir/dims.h"
#include "ir/op.h"
#include "ir/printer.h"
#include "ir/survey.h"
#include "plait/op/check.h"

namespace plait::picture {
namespace {

// In a graph of more nodes, those that only work out constants and sizes get no card.
constexpr size_t kFewNodes = 50;
// A value that would have to cross more rows is named at both ends instead.
constexpr int kLongestArrow = 40;
constexpr size_t kLongestFormula = 16;
constexpr size_t kMaxLines = 6;
constexpr int kNoCard = -1;

std::string type_text(const Fact& fact) {
  return to_string(static_cast<const Type&>(fact));
}

bool is_known(const Fact& fact) {
  if (!fact.has_static_shape()) return false;
  return fact.value || (fact.elements && std::ranges::none_of(*fact.elements, &Dim::is_unknown));
}

// A size with a long formula gets a short name, which the diagram's remarks explain.
class SizeNames {
 public:
  std::string text_of_type(Type type) {
    if (type.shape) type.shape = shortened(*type.shape);
    return to_string(type);
  }

  /// Sizes and single numbers are shown by their contents, and all else by its type.
  std::string text_of_operand(const Fact& fact) {
    if (!is_known(fact)) return text_of_type(fact);
    const bool is_brief =
        fact.shape->size() <= 1 && (fact.dtype == DType::Int64 || product(*fact.shape) == 1);
    if (!is_brief) return text_of_type(fact);
    const std::string list =
        fact.value ? tensor_text(*fact.value) : to_text(shortened(*fact.elements));
    const bool is_scalar = fact.shape->empty() && list.starts_with('[');
    return is_scalar ? list.substr(1, list.size() - 2) : list;
  }

  const Strings& legend() const { return legend_; }

 private:
  Dims shortened(Dims dims) {
    for (Dim& dim : dims) {
      const std::string formula = to_string(dim);
      if (dim.is_constant() || symbol_name(dim) || formula.size() <= kLongestFormula) continue;
      const auto [entry, is_new] = names_.try_emplace(formula, message("${}", names_.size() + 1));
      if (is_new) legend_.push_back(entry->second + " = " + formula);
      dim = Dim(entry->second);
    }
    return dims;
  }

  std::map<std::string, std::string> names_;
  Strings legend_;
};

std::string operand_name(const Node& node, size_t index) {
  const std::vector<Parameter>& parameters = node.op->signature.inputs;
  if (parameters.empty() || index + node.captures >= node.inputs.size()) return "captured";
  return parameters[std::min(index, parameters.size() - 1)].name;
}

void abridge(Strings& lines) {
  if (lines.size() <= kMaxLines) return;
  lines[kMaxLines - 1] = message("and {} more", lines.size() - kMaxLines + 1);
  lines.resize(kMaxLines);
}

class DiagramMaker {
 public:
  /// `captures` names the last inputs of a body. `seen` holds the bodies that have a diagram.
  DiagramMaker(const Graph& graph, const Timings& timings, std::set<const Graph*>& seen,
               const Strings& captures = {})
      : graph_(graph),
        timings_(timings),
        seen_(seen),
        card_of_(graph.values.size(), kNoCard),
        first_capture_(graph.inputs.size() - captures.size()) {
    for (size_t i = 0; i < captures.size(); ++i) {
      outer_names_[graph.inputs[first_capture_ + i].value] = captures[i];
    }
  }

  Diagram make(const std::string& caption) {
    for (const Node& node : graph_.nodes) {
      if (needs_card(node)) used_.insert(node.inputs.begin(), node.inputs.end());
    }
    for (const Graph::Output& output : graph_.outputs) used_.insert(output.value);

    for (size_t i = 0; i < graph_.inputs.size(); ++i) add_input(i);
    size_t omitted = 0;
    for (const Node& node : graph_.nodes) {
      if (needs_card(node)) {
        add_node(node);
      } else if (!node.inputs.empty()) {
        ++omitted;
      }
    }
    for (const Graph::Output& output : graph_.outputs) add_output(output);
    connect();

    for (Card& card : diagram_.cards) {
      abridge(card.results);
      abridge(card.notes);
    }
    diagram_.caption = caption;
    diagram_.remarks = sizes_.legend();
    abridge(diagram_.remarks);
    if (omitted > 0) {
      diagram_.remarks.push_back(message("{} nodes of sizes and constants are not drawn", omitted));
    }
    return std::move(diagram_);
  }

 private:
  struct Use {
    ValueId value;
    int card;
  };

  std::string name_of(ValueId value) const {
    if (const auto outer = outer_names_.find(value); outer != outer_names_.end()) {
      return outer->second;
    }
    const std::string& name = graph_.values[value].name;
    return name.empty() ? message("%{}", value) : name;
  }

  bool needs_card(const Node& node) const {
    if (graph_.nodes.size() <= kFewNodes && !node.inputs.empty()) return true;
    return std::ranges::any_of(node.outputs, [&](ValueId output) {
      return output != kAbsent && !is_known(graph_.fact(output));
    });
  }

  int last_card() const { return static_cast<int>(diagram_.cards.size()) - 1; }

  void add_port(const std::string& name, ValueId value) {
    const Fact& fact = graph_.fact(value);
    diagram_.cards.push_back({.role = Card::Role::Port,
                              .title = name,
                              .results = {sizes_.text_of_type(fact)},
                              .tooltip = {name, type_text(fact)}});
  }

  void add_input(size_t index) {
    const auto& [value, fallback] = graph_.inputs[index];
    // Old files list every weight as an input with a default, and a body takes the captures of
    // its siblings too.
    if (fallback || (index >= first_capture_ && !used_.contains(value))) return;
    add_port(name_of(value), value);
    card_of_[value] = last_card();
  }

  void add_output(const Graph::Output& output) {
    add_port(output.name.empty() ? name_of(output.value) : output.name, output.value);
    add_operand("value", output.value);
  }

  // To the last card.
  void add_operand(const std::string& name, ValueId value) {
    const Fact& fact = graph_.fact(value);
    if (card_of_[value] != kNoCard) return uses_.push_back({value, last_card()});
    Card& card = diagram_.cards.back();
    card.notes.push_back(name + ": " + sizes_.text_of_operand(fact));
    const bool is_matrix = is_float(fact.dtype) && fact.shape && fact.shape->size() > 1;
    if (is_matrix && card.role == Card::Role::Node) card.role = Card::Role::WeightedNode;
  }

  void add_node(const Node& node) {
    Card& card = diagram_.cards.emplace_back();
    card.title = node.op->name();
    card.tooltip.push_back(describe(node));
    if (!node.name.empty()) card.notes.push_back(node.name);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent) continue;
      add_operand(operand_name(node, i), input);
      card.tooltip.push_back(message("{} = {}: {}", operand_name(node, i), name_of(input),
                                     type_text(graph_.fact(input))));
    }
    for (std::string& text : attribute_texts(node)) card.tooltip.push_back(std::move(text));
    for (const ValueId output : node.outputs) {
      if (output == kAbsent) continue;
      card_of_[output] = last_card();
      card.results.push_back(sizes_.text_of_type(graph_.fact(output)));
      card.tooltip.push_back(
          message("gives {}: {}", name_of(output), type_text(graph_.fact(output))));
      const auto timing = timings_.find(output);
      if (timing != timings_.end()) card.timing = &timing->second;
    }
    card.bodies = body_diagrams(node);
  }

  std::vector<Diagram> body_diagrams(const Node& node) {
    static const Timings kUntimed;
    Strings captures;
    for (const ValueId value : std::span(node.inputs).last(node.captures)) {
      captures.push_back(name_of(value));
    }
    std::vector<Diagram> diagrams;
    for (const auto& [name, attribute] : node.attrs) {
      const Graph* body = body_in(attribute);
      if (!body) continue;
      const std::string caption = body->name.empty() ? name : name + " " + body->name;
      // Functions that call each other twice over would otherwise double the picture each time.
      if (seen_.insert(body).second) {
        diagrams.push_back(DiagramMaker(*body, kUntimed, seen_, captures).make(caption));
      } else {
        diagrams.push_back({.caption = caption, .remarks = {"drawn at its first use"}});
      }
    }
    return diagrams;
  }

  // Gives each card its row, and each use an arrow or a pair of notes.
  void connect() {
    std::vector<Card>& cards = diagram_.cards;
    std::vector<Arrow> links;
    for (const Use& use : uses_) links.push_back({card_of_[use.value], use.card});
    const std::vector<int> rows = assign_rows(cards.size(), links);
    for (size_t i = 0; i < cards.size(); ++i) cards[i].row = rows[i];

    std::set<Arrow> arrows;
    std::set<ValueId> named;
    for (const auto& [value, user] : uses_) {
      const int source = card_of_[value];
      if (rows[user] - rows[source] <= kLongestArrow) {
        arrows.insert({source, user});
        continue;
      }
      cards[user].notes.push_back("from " + name_of(value));
      const bool shows_name = cards[source].role == Card::Role::Port || !named.insert(value).second;
      if (!shows_name) cards[source].notes.push_back("gives " + name_of(value));
    }
    diagram_.arrows.assign(arrows.begin(), arrows.end());
  }

  const Graph& graph_;
  const Timings& timings_;
  std::set<const Graph*>& seen_;
  std::vector<int> card_of_;
  size_t first_capture_;
  std::map<ValueId, std::string> outer_names_;
  SizeNames sizes_;
  std::set<ValueId> used_;
  std::vector<Use> uses_;
  Diagram diagram_;
};

}  // namespace

Diagram diagram_of(const Graph& graph, const Timings& timings) {
  std::set<const Graph*> seen;
  return DiagramMaker(graph, timings, seen).make(graph.name);
}

}  // namespace plait::picture
