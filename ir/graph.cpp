#include "ir/graph.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/survey.h"
#include "plait/op/check.h"

namespace plait {

ValueId Graph::find(std::string_view value_name) const {
  if (const auto entry = names.find(std::string(value_name)); entry != names.end()) {
    return entry->second;
  }
  constexpr size_t kSuggestions = 5;
  const auto shared_prefix = [&](const std::string& other) {
    return std::ranges::mismatch(other, value_name).in1 - other.begin();
  };
  Strings nearest;
  for (const auto& entry : names) nearest.push_back(entry.first);
  std::ranges::sort(nearest);
  std::ranges::stable_sort(nearest, std::greater(), shared_prefix);
  nearest.resize(std::min(nearest.size(), kSuggestions));
  fail("the model has no value named '{}'; the nearest names are {}", value_name, nearest);
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  const auto need = [&](ValueId value) {
    if (value != kAbsent && graph.values[value].producer != kNoNode) {
      live[graph.values[value].producer] = true;
    }
  };
  for (const Graph::Output& output : graph.outputs) need(output.value);
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    if (!live[i]) live[i] = is_check(node) && !graph.fact(node.outputs[0]).value;
    if (live[i]) std::ranges::for_each(node.inputs, need);
  }
  return live;
}

std::string describe(const Node& node) {
  return node.name.empty() ? node.op->name()
                           : message("node '{}' ({})", node.name, node.op->name());
}

Graph::Graph() = default;
Graph::Graph(const Graph&) = default;
Graph::Graph(Graph&&) = default;
Graph& Graph::operator=(const Graph&) = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Model model_of(Graph&& graph) {
  return model_of(std::make_shared<const Graph>(std::move(graph)));
}

}  // namespace plait
