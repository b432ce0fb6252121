#include "training/parameters/torch_members.h"

#include <algorithm>

#include "builder/scope.h"

namespace plait::torch {
namespace {

// "bias" of "attention.in_proj_bias", and "scales" of "scales.1".
std::string_view kind_of(const Member& member) {
  std::string_view name = member.name;
  name = name.substr(0, name.find_last_not_of("._0123456789") + 1);
  return name.substr(name.find_last_of("._") + 1);
}

}  // namespace

Members::Members(const Graph& file, const Program& program, Builder b)
    : file_(file), program_(program), b_(std::move(b)) {}

Value Members::add(const std::string& name, const Tensor& tensor, std::string_view role) {
  const auto is_taken = [&](const std::string& wanted) {
    return Scope::of(b_).graph.names.contains(wanted) ||
           std::ranges::count(file_.outputs, wanted, &Graph::Output::name) > 0;
  };
  std::string free = name;
  while (is_taken(free)) free += '_';
  roles_[free] = role;
  return Scope::of(b_).add_weight(free, tensor);
}

Value Members::define(const Member& member, const Tensor& tensor) {
  const Member* first = member.first;
  if (tensors_.emplace(first, tensor).second) {
    const char* role = first->is_state ? "buffer" : "constant";
    weights_[first] = add(first->name, tensor, first->is_parameter ? "parameter" : role);
  }
  return weights_[first];
}

Value Members::read(const Member& member, const Tensor& tensor) {
  const Value weight = define(member, tensor);
  const Tensor& held = tensors_.at(member.first);
  if (held.raw() == tensor.raw() && held.shape() == tensor.shape()) return weight;
  const std::optional<Fold> fold = fold_between(held, tensor);
  return fold ? (*fold)(b_, weight) : Value();
}

Value Members::read_folded(const Member& member, const Tensor& tensor, const Strings& functions) {
  const std::optional<Unfolded> unfolded = unfold(tensor, functions);
  if (!unfolded) return is_defined(member) ? read(member, tensor) : Value();
  if (!unfolded->is_whole && !is_defined(member)) damaged_.insert(member.first);
  const Value parameter = read(member, unfolded->parameter);
  return parameter ? unfolded->fold(b_, parameter) : read(member, tensor);
}

Value Members::constant(const Stored& stored) {
  Value& kept = kept_[{stored.name, "constant"}];
  const bool is_members = program_.named(stored.name) != nullptr;
  if (!kept) kept = add(stored.name + (is_members ? ".copy" : ""), stored.tensor, "constant");
  return kept;
}

Value Members::as_stored(const Stored& stored, const std::vector<const Member*>& sources) {
  for (const Member* source : sources) damaged_.insert(source->first);
  Value& kept = kept_[{stored.name, "parameter"}];
  const bool is_members = program_.named(stored.name) != nullptr;
  if (!kept) kept = add(stored.name + (is_members ? ".copy" : ""), stored.tensor, "parameter");
  return kept;
}

void Members::add_alias(const Member& member, const std::string& name) {
  if (!program_.named(name)) aliases_[member.first].insert(name);
}

const Member* Members::duplicate_of(const Member& source, const Call& reader) const {
  const auto encloses_reader = [&](const std::string& module) {
    return std::ranges::count(reader.modules, module) > 0;
  };
  const std::string parent = module_of(module_of(source.name));
  const Member* best = nullptr;
  std::tuple<bool, bool, ptrdiff_t> best_score;
  for (const Member& member : program_.members()) {
    if (!member.is_parameter || member.is_mentioned || kind_of(member) != kind_of(source)) continue;
    const std::string module = module_of(member.name);
    const bool is_sibling = module_of(module) == parent || module == module_of(source.name);
    if (!encloses_reader(module) && !(is_sibling && encloses_reader(module_of(module)))) continue;
    const std::tuple score(module == reader.module(), !is_defined(member),
                           std::ranges::mismatch(module, reader.module()).in1 - module.begin());
    if (!best || score > best_score) std::tie(best, best_score) = std::pair(&member, score);
  }
  return best;
}

void Members::finish(Graph& graph, Notes& notes) const {
  std::map<ValueId, const Member*> members;
  for (const auto& [member, weight] : weights_) members[Scope::id_of(weight)] = member;
  const Member* last = program_.members().data() + program_.members().size();
  std::ranges::stable_sort(graph.weights, {}, [&](ValueId weight) {
    return members.contains(weight) ? members.at(weight) : last;
  });

  for (const auto& [name, role] : roles_) notes.weights[name].emplace(note::kRole, role);
  const auto note_alias = [&](const Member* member, const std::string& alias) {
    if (!weights_.contains(member)) return;
    const std::string& name = graph.values[Scope::id_of(weights_.at(member))].name;
    notes.weights[name][std::string(note::kAliases)] += alias + '\n';
  };
  for (const Member& member : program_.members()) {
    if (member.first != &member) note_alias(member.first, member.name);
  }
  for (const auto& [member, aliases] : aliases_) {
    for (const std::string& alias : aliases) note_alias(member, alias);
  }
}

Strings Members::lost(bool all) const {
  Strings names;
  for (const Member& member : program_.members()) {
    if (!member.is_parameter || member.first != &member) continue;
    if (damaged_.contains(&member) || (all && !is_defined(member))) names.push_back(member.name);
  }
  return names;
}

}  // namespace plait::torch
