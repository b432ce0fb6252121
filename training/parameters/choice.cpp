#include "training/parameters/choice.h"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "autodiff/parameters.h"
#include "ir/notes.h"
#include "plait/op/check.h"

namespace plait {
namespace {

std::string_view note_on_weight(const Graph& graph, const std::string& weight,
                                std::string_view key) {
  return graph.metadata.notes ? note_on(graph.metadata.notes->weights, weight, key) : "";
}

}  // namespace

Strings default_weights(const Graph& graph, ValueId result) {
  const std::vector<bool> reached = differentiable_ancestors(graph, result);
  Strings names;
  for (const ValueId value : stored_values(graph)) {
    const std::string& name = graph.values[value].name;
    const std::string_view role = role_of(graph, name);
    // A scalar that nothing is known of is an epsilon, a mask's fill or the like.
    const bool is_parameter =
        role.empty() ? stored_tensor(graph, value)->rank() > 0 : role == "parameter";
    if (reached[value] && is_parameter) names.push_back(name);
  }
  return names;
}

Strings choose_weights(const Graph& graph, ValueId loss, const Strings& patterns) {
  const Strings parameters = default_weights(graph, loss);
  std::set<std::string> chosen;
  for (const std::string& pattern : patterns) {
    const auto named = graph.names.find(pattern);
    if (named != graph.names.end() && stored_tensor(graph, named->second)) {
      const Type& type = graph.fact(named->second);
      require(is_float(type.dtype), "only floats can be trained, but '{}' is {}", pattern, type);
      chosen.insert(graph.values[named->second].name);
      continue;
    }
    const auto is_match = [&](const std::string& name) {
      return is_selected(graph, name, pattern);
    };
    constexpr size_t kListed = 12;
    require(std::ranges::any_of(parameters, is_match),
            "'{}' matches none of the {} weights that can be trained, such as {}", pattern,
            parameters.size(), std::span(parameters).first(std::min(kListed, parameters.size())));
    std::ranges::copy_if(parameters, std::inserter(chosen, chosen.end()), is_match);
  }
  Strings ordered;
  for (const ValueId value : stored_values(graph)) {
    if (chosen.contains(graph.values[value].name)) ordered.push_back(graph.values[value].name);
  }
  return ordered;
}

Strings aliases_of(const Graph& graph, const std::string& weight) {
  Strings aliases;
  for (const auto line : note_on_weight(graph, weight, note::kAliases) | std::views::split('\n')) {
    if (!line.empty()) aliases.emplace_back(line.begin(), line.end());
  }
  return aliases;
}

bool matches(const std::string& name, const std::string& pattern) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool is_selected(const Graph& graph, const std::string& weight, const std::string& pattern) {
  const auto is_match = [&](const std::string& name) { return matches(name, pattern); };
  return is_match(weight) || std::ranges::any_of(aliases_of(graph, weight), is_match);
}

std::string_view role_of(const Graph& graph, const std::string& weight) {
  return note_on_weight(graph, weight, note::kRole);
}

}  // namespace plait
