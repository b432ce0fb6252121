// The exporter folds what depends only on weights, stores equal tensors once, merges equal nodes,
// and drops what does nothing. So a weight's name says little. What it stands for is decided
// wherever it is read, from the arguments of the call that the reading node came from.
#include "training/parameters/torch_restoration.h"

#include <algorithm>
#include <ranges>

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "training/parameters/torch_layers.h"
#include "training/parameters/torch_operands.h"

namespace plait::torch {
namespace {

bool is_arithmetic(std::string_view function) {
  return is_one_of(function, {"add", "sub", "mul", "div"});
}

class Restorer {
 public:
  explicit Restorer(const Graph& file)
      : file_(file),
        program_(file),
        replay_(file, b_),
        members_(file, program_, b_),
        notes_(*file.metadata.notes),
        is_learned_(file.values.size()) {
    for (const Node& node : file.nodes) {
      if (const Call* call = program_.call_of(node)) nodes_of_['%' + call->name].push_back(&node);
    }
  }

  Restoration run() {
    declare_inputs_and_members();
    for (const Node& node : file_.nodes) {
      const Call* call = program_.call_of(node);
      survey(node);
      if (call && has_folded_batch_norm(*call, node) && unfold_batch_norm(node, *call)) continue;
      replay_.bind_outputs(node,
                           copy(node, call, [&](size_t i) { return input_of(node, call, i); }));
    }
    for (const Graph::Output& output : file_.outputs) {
      if (!replay_[output.value]) replay_.bind(output.value, by_own_name(output.value, nullptr));
    }
    replay_.declare_outputs_and_names();
    return finished();
  }

 private:
  Stored stored(ValueId weight) const {
    return {file_.values[weight].name, *stored_tensor(file_, weight)};
  }

  // The member that a weight is named after, unless it was computed.
  const Member* own_member(ValueId weight) const {
    const std::string& name = file_.values[weight].name;
    return program_.folded_from(name).empty() ? program_.named(name) : nullptr;
  }

  // The parameters that the notes say a weight is, or was folded from.
  std::vector<const Member*> sources_of(ValueId weight) const {
    Strings names = program_.folded_from(file_.values[weight].name);
    if (names.empty()) names = {file_.values[weight].name};
    std::vector<const Member*> sources;
    for (const std::string& name : names) {
      const Member* member = program_.named(name);
      if (member && member->is_parameter) sources.push_back(member);
    }
    return sources;
  }

  // Whether an argument is the result of a call of which no node is left.
  bool has_vanished(const std::string& argument) const {
    return is_reference(argument) && !nodes_of_.contains(argument) &&
           !program_.referred_to(argument);
  }

  void declare_inputs_and_members() {
    for (const auto& [input, fallback] : file_.inputs) {
      if (fallback) continue;
      replay_.bind(input, Scope::of(b_).add_input(file_.values[input].name, file_.fact(input)));
    }
    std::set<ValueId> rescaled;
    for (const Node& node : file_.nodes) {
      const Call* call = program_.call_of(node);
      if (call && has_folded_batch_norm(*call, node))
        rescaled.insert(node.inputs.begin(), node.inputs.end());
    }
    for (const ValueId weight : stored_values(file_)) {
      is_learned_[weight] = !sources_of(weight).empty();
      const Member* member = own_member(weight);
      if (!member || rescaled.contains(weight) || members_.is_defined(*member)) continue;
      copies_[member->name] = {members_.define(*member, stored(weight).tensor).name()};
    }
  }

  void survey(const Node& node) {
    const auto is_learned = [&](ValueId input) { return input != kAbsent && is_learned_[input]; };
    for (const ValueId output : node.outputs) {
      is_learned_[output] = std::ranges::any_of(node.inputs, is_learned);
    }
  }

  const Node* producer_of(ValueId value) const {
    const int node = value == kAbsent ? kNoNode : file_.values[value].producer;
    return node == kNoNode ? nullptr : &file_.nodes[node];
  }

  const Call* call_behind(ValueId value) const {
    return producer_of(value) ? program_.call_of(*producer_of(value)) : nullptr;
  }

  // A part that a Split has cut from a parameter, perhaps transposed.
  bool is_split_weight(ValueId value) const {
    const Node* node = producer_of(value);
    if (node && node->op->is(op::Transpose)) node = producer_of(node->inputs[0]);
    return node && node->op->is(op::Split) && !program_.call_of(*node) &&
           stored_tensor(file_, node->inputs[0]) && is_learned_[value];
  }

  Results copy(const Node& node, const Call* call, const std::function<Value(size_t)>& input) {
    std::vector<Value> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(input(i));
    const bool is_last = call && nodes_of_.at('%' + call->name).back()->outputs == node.outputs;
    if (node.op->is(op::MatMul)) {
      const Value product = copy_node(b_, node, inputs);
      const Value bias = is_last ? dropped_bias({file_, program_, node, *call}, members_) : Value();
      return bias ? product + bias : product;
    }
    if (const Value bias =
            call ? dropped_bias({file_, program_, node, *call}, members_) : Value()) {
      inputs.push_back(bias);
    }
    return copy_node(b_, node, inputs);
  }

  bool unfold_batch_norm(const Node& node, const Call& call) {
    const auto unfolded = UnfoldedBatchNorm::add(b_, {file_, program_, node, call},
                                                 input_of(node, &call, 0), members_);
    if (!unfolded) return false;
    replay_.bind(node.outputs[0], unfolded->result);
    Notes::Entries& entries = notes_.nodes[unfolded->node] = notes_.nodes[node.name];
    entries.emplace(note::kUnfolded, unfolded->is_fresh ? "fresh" : "lost");
    lost_batch_norms_ += !unfolded->is_fresh;
    return true;
  }

  Value input_of(const Node& node, const Call* call, size_t input) {
    const ValueId value = node.inputs[input];
    if (value == kAbsent) return {};
    const std::optional<Operand> operand = call ? operand_of(*call, node, input) : std::nullopt;
    if (!stored_tensor(file_, value))
      return call ? computed(value, *call, operand) : replay_[value];
    if (call && is_one_of(node, {op::LSTM, op::GRU})) {
      if (const Value weights = layer_of_recurrence(node, *call, input)) return weights;
    }
    if (operand && is_float(file_.fact(value).dtype)) return as_operand(value, *call, *operand);
    return by_own_name(value, call);
  }

  Value layer_of_recurrence(const Node& node, const Call& call, size_t input) {
    std::vector<const Node*> layers = nodes_of_.at('%' + call.name);
    std::erase_if(layers, [&](const Node* other) { return other->op != node.op; });
    const auto layer = static_cast<int>(std::ranges::find(layers, &node) - layers.begin());
    if (layer == std::ssize(layers)) return {};
    return recurrent_weights(b_, {file_, program_, node, call}, input, layer,
                             static_cast<int>(layers.size()), members_);
  }

  // A weight that is known to stand for an argument of the call.
  Value as_operand(ValueId weight, const Call& call, const Operand& operand) {
    const Stored file = stored(weight);
    if (!is_reference(operand.argument)) return members_.constant(file);
    const bool is_transposed = operand.layout == Layout::Transposed && file.tensor.rank() == 2;
    const bool is_flat = operand.layout == Layout::AlongChannels;
    Tensor tensor = is_transposed ? transposed(file.tensor) : file.tensor;
    if (is_flat) tensor = tensor.reshaped({tensor.size()});

    Value value;
    const std::vector<const Member*> sources = sources_of(weight);
    if (const Member* member = program_.referred_to(operand.argument)) {
      const bool is_altered = operand.layout == Layout::AsItIs && !own_member(weight) &&
                              std::ranges::count(sources, member) > 0;
      if (!is_altered || members_.is_defined(*member)) value = members_.read(*member, tensor);
      if (!value)
        return member->is_parameter ? members_.as_stored(file, {member}) : members_.constant(file);
      members_.add_alias(*member, file.name);
      if (is_transposed && !value.name().empty()) copies_.insert({file.name, {value.name(), true}});
    } else {
      const std::optional<Value> unfolded =
          of_vanished_call(weight, tensor, operand.argument, &call);
      if (!unfolded) return members_.constant(file);
      if (!*unfolded) return members_.as_stored(file, sources);
      value = *unfolded;
    }
    if (is_flat) return b_.reshape(value, file.tensor.shape());
    return is_transposed ? b_.transpose(value) : value;
  }

  // A weight whose reader does not tell what it stands for.
  Value by_own_name(ValueId weight, const Call* reader) {
    const Stored file = stored(weight);
    const Member* own = own_member(weight);
    const std::vector<const Member*> sources = sources_of(weight);
    const auto is_argument = [&](const Member* member) {
      return reader->has_argument(member->reference);
    };
    const bool is_named = !reader || reader->has_argument('%' + file.name) ||
                          (own && is_argument(own)) || std::ranges::any_of(sources, is_argument);
    // Only zeros, ones and the like are equal to a member by chance.
    const bool is_chance =
        !is_named && file.tensor.dtype() != DType::String && is_uniform(file.tensor);
    if (own && !is_chance) {
      const Value value = members_.read(*own, file.tensor);
      return value ? value : members_.as_stored(file, sources);
    }
    if (is_chance || !is_float(file.tensor.dtype())) return members_.constant(file);
    if (!reader && sources.empty() && !notes_.weights.contains(file.name)) {
      return Scope::of(b_).add_weight(file.name, file.tensor);  // added since the export
    }
    const std::optional<Value> unfolded =
        of_vanished_call(weight, file.tensor, '%' + file.name, reader);
    if (!unfolded) return members_.constant(file);
    return *unfolded ? *unfolded : members_.as_stored(file, sources);
  }

  // The result of a call that was folded. Nothing if it is a constant, and an empty Value if its
  // parameters cannot be had back.
  std::optional<Value> of_vanished_call(ValueId weight, const Tensor& tensor,
                                        const std::string& reference, const Call* reader) {
    std::vector<const Member*> sources = sources_of(weight);
    if (sources.empty()) return std::nullopt;
    const std::string& name = file_.values[weight].name;
    Strings calls = program_.folded_from(name);
    std::erase_if(calls, [&](const std::string& call) {
      return program_.named(call) || stem_of(call) == "val";
    });
    const std::string argument = reference.substr(1);
    const bool is_the_call = argument == name || std::erase(calls, argument) > 0;
    calls.push_back(own_member(weight) || stem_of(name) == "val" ? argument : name);
    Strings functions;
    for (const std::string& call : calls) functions.emplace_back(stem_of(call));
    if (std::ranges::count(functions, "detach") > 0) return std::nullopt;

    if (!is_the_call) {  // a copy of the result, or another one that is equal to it
      const std::string_view function = stem_of(argument);
      if (!only_moves(function) && (own_member(weight) || function != functions.back()))
        return std::nullopt;
      const Member* duplicate =
          sources.size() == 1 ? members_.duplicate_of(*sources[0], *reader) : nullptr;
      if (duplicate) sources = {duplicate};
      const bool is_near = std::ranges::count(reader->modules, module_of(sources[0]->name)) > 0;
      if (!duplicate && !is_near && is_uniform(tensor)) return std::nullopt;
      may_have_lost_parameters_ |= !duplicate && !own_member(weight);
    }
    for (const Member* source : sources) {
      if (sources.size() > 1 && !members_.is_defined(*source)) continue;
      const Value value = sources.size() > 1 ? members_.read(*source, tensor)
                                             : members_.read_folded(*source, tensor, functions);
      if (!value) continue;
      members_.add_alias(*source, name);
      return value;
    }
    return Value();
  }

  // What a call reads of the value. If the exporter merged nodes because their parameters were
  // equal, the call gets nodes of its own again.
  Value computed(ValueId value, const Call& reader, const std::optional<Operand>& operand) {
    if (is_split_weight(value)) return split_for(value, reader);
    const Call* source = call_behind(value);
    if (!source || source->name == reader.name || reader.has_argument('%' + source->name)) {
      return replay_[value];
    }
    const bool is_missing = operand && has_vanished(operand->argument);
    const std::string_view wanted = is_missing ? stem_of(operand->argument) : "";
    const auto is_merged = [&](const std::string& argument) {
      return has_vanished(argument) && stem_of(argument) == stem_of(source->name);
    };
    const bool is_alike =
        is_missing ? is_merged(operand->argument)
                   : source->function == reader.function ||
                         std::ranges::any_of(reader.arguments | std::views::join, is_merged);
    if (!is_alike || !is_learned_[value]) {
      may_have_lost_parameters_ |= !is_alike && is_arithmetic(wanted);
      return replay_[value];
    }
    const Value own = separate(value, reader, is_missing ? operand->argument : reader.name, 0);
    may_have_lost_parameters_ |= !own;
    return own ? own : replay_[value];
  }

  // The value again, from the duplicates of the parameters that its call reads, or that the calls
  // before it in a module like the reader's do. Empty if there are none. A `purpose` gets one copy.
  Value separate(ValueId value, const Call& reader, const std::string& purpose, int depth) {
    constexpr int kMaxDepth = 32;
    if (const auto made = separated_.find({value, purpose}); made != separated_.end()) {
      return made->second;
    }
    Node node = *producer_of(value);
    node.name.clear();
    Call source = *call_behind(value);
    const bool is_other_module = source.module() != reader.module();
    bool has_duplicates = false;
    std::vector<Value> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size() && depth < kMaxDepth; ++i) {
      const Call* earlier = call_behind(node.inputs[i]);
      if (is_split_weight(node.inputs[i])) {
        inputs[i] = is_other_module ? split_for(node.inputs[i], reader) : Value();
      } else if (earlier && is_learned_[node.inputs[i]] &&
                 (earlier->name == source.name ||
                  (is_other_module && earlier->module() == source.module()))) {
        inputs[i] = separate(node.inputs[i], reader, purpose, depth + 1);
      }
      has_duplicates |= static_cast<bool>(inputs[i]);
    }
    for (std::string& argument : source.arguments | std::views::join) {
      const Member* member = program_.referred_to(argument);
      if (!member) continue;
      const auto [duplicate, is_new] =
          duplicates_.try_emplace({member, purpose}, members_.duplicate_of(*member, reader));
      if (is_new && duplicate->second && members_.is_defined(*duplicate->second))
        duplicate->second = nullptr;
      if (duplicate->second) argument = duplicate->second->reference;
      has_duplicates |= duplicate->second != nullptr;
    }
    Value& own = separated_[{value, purpose}];
    if (!has_duplicates) return own;
    const Results results = copy(node, &source, [&](size_t i) {
      return inputs[i] ? inputs[i] : input_of(node, &source, i);
    });
    return own = results[std::ranges::find(node.outputs, value) - node.outputs.begin()];
  }

  // Attention splits its packed projections with nodes that have no notes, so only the reader of
  // a part tells whose they are.
  Value split_for(ValueId value, const Call& reader) {
    if (value == kAbsent) return {};
    if (const Tensor* tensor = stored_tensor(file_, value)) {
      const Member* own = own_member(value);
      const Member* duplicate =
          own && own->is_parameter ? members_.duplicate_of(*own, reader) : nullptr;
      const bool is_readers = duplicate && module_of(duplicate->name) == reader.module();
      const Value weight = is_readers ? members_.read(*duplicate, *tensor) : Value();
      return weight ? weight : by_own_name(value, nullptr);
    }
    if (!is_split_weight(value)) return replay_[value];
    Node node = *producer_of(value);
    node.name.clear();
    std::vector<Value> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(split_for(input, reader));
    return copy_node(b_, node,
                     inputs)[std::ranges::find(node.outputs, value) - node.outputs.begin()];
  }

  Restoration finished() {
    const std::string result = '%' + program_.result();
    may_have_lost_parameters_ |= has_vanished(result) && is_arithmetic(stem_of(result));
    Restoration restored{finish(b_), std::move(copies_)};
    Graph& graph = restored.graph;
    notes_.weights.clear();
    notes_.graph.emplace(note::kRestored, "1");
    members_.finish(graph, notes_);
    graph.name = file_.name;
    graph.symbols_are_hints = file_.symbols_are_hints;
    graph.metadata = file_.metadata;
    graph.metadata.notes = std::make_shared<const Notes>(std::move(notes_));

    constexpr std::string_view kRemedy = "torch.onnx.export(..., optimize=False) keeps them";
    if (lost_batch_norms_ > 0) {
      restored.warnings.push_back(message(
          "the exporter folded {} of the BatchNorm layers into the layers before them. They start "
          "again "
          "from a scale of 1, with the same results, so the steps differ from PyTorch's. {}",
          lost_batch_norms_, kRemedy));
    }
    if (const Strings lost = members_.lost(may_have_lost_parameters_); !lost.empty()) {
      constexpr size_t kListed = 6;
      restored.warnings.push_back(
          message("the file may not hold the whole of {}{}, so they may not train as in "
                  "PyTorch, or fit load_state_dict. {}",
                  std::span(lost).first(std::min(kListed, lost.size())),
                  lost.size() > kListed ? " and others" : "", kRemedy));
    }
    return restored;
  }

  const Graph& file_;
  const Program program_;
  Builder b_;
  Replay replay_;
  Members members_;
  Notes notes_;
  std::map<std::string, Restoration::Copy> copies_;
  /// By the reference to their call.
  std::map<std::string, std::vector<const Node*>> nodes_of_;
  /// What separate() has made, and has chosen, for each purpose.
  std::map<std::pair<ValueId, std::string>, Value> separated_;
  std::map<std::pair<const Member*, std::string>, const Member*> duplicates_;
  /// For each value, whether it depends on a parameter.
  std::vector<bool> is_learned_;
  /// A call has vanished that may have been all that read some parameter.
  bool may_have_lost_parameters_ = false;
  int lost_batch_norms_ = 0;
};

}  // namespace

Restoration restore(const Graph& file) {
  return Restorer(file).run();
}

}  // namespace plait::torch
