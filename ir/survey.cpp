#include "ir/survey.h"

#include "ir/op.h"

namespace plait {

bool is_check(const Node& node) {
  return node.op->name().starts_with(kCheckPrefix);
}

const Graph* body_in(const Attribute& attribute) {
  const auto* body = std::get_if<std::shared_ptr<const Graph>>(&data_of(attribute));
  return body ? body->get() : nullptr;
}

std::vector<const Graph*> bodies_of(const Node& node) {
  std::vector<const Graph*> bodies;
  for (const auto& [name, attribute] : node.attrs) {
    if (const Graph* body = body_in(attribute)) bodies.push_back(body);
  }
  return bodies;
}

std::map<std::string, int> count_ops(const Graph& graph) {
  std::map<std::string, int> counts;
  for (const Node& node : graph.nodes) {
    ++counts[node.op->name()];
    for (const Graph* body : bodies_of(node)) {
      for (const auto& [op, count] : count_ops(*body)) counts[op] += count;
    }
  }
  return counts;
}

}  // namespace plait
