#include "runtime/cpu/rows/padding.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "builder/replay.h"
#include "ir/axes.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/attention/kernels.h"
#include "runtime/cpu/rows/padded_regions.h"
#include "runtime/cpu/rows/row_wise.h"

namespace plait::cpu {
namespace {

using namespace attention;

// Copies a graph, with the members of its regions working on packed tensors.
class PackedCopy {
 public:
  PackedCopy(Scope& source, const std::vector<PaddedRegion>& regions)
      : source_(source), replay_(source.graph, b_), is_copied_(source.graph.nodes.size()) {
    for (const PaddedRegion& region : regions) {
      for (const auto& [index, _] : region.members) region_of_[index] = &region;
    }
  }

  Graph copy() {
    replay_.declare_inputs_and_weights();
    const std::vector<bool> live = live_nodes(source_.graph);
    for (int i = 0; i < std::ssize(live); ++i) {
      if (!live[i] || is_copied_[i]) continue;
      region_of_.contains(i) ? copy_member(source_.node(i)) : copy_outsider(source_.node(i));
    }
    replay_.declare_outputs_and_names();
    return finish(b_);
  }

 private:
  // Copies what a mask is made of ahead of its turn.
  Value early(const Value& value) {
    if (!value) return {};
    std::set<int> missing;
    for (std::vector<Value> pending = {value}; !pending.empty();) {
      const std::optional<NodeRef> node = pending.back() ? producer(pending.back()) : std::nullopt;
      pending.pop_back();
      if (!node || is_copied_[Scope::index_of(*node)]) continue;
      if (missing.insert(Scope::index_of(*node)).second)
        std::ranges::copy(node->inputs(), std::back_inserter(pending));
    }
    for (const int index : missing) {
      replay_.copy(source_.graph.nodes[index]);
      is_copied_[index] = true;
    }
    return replay_[Scope::id_of(value)];
  }

  // All of attention's masks as one that is added to the scores.
  Value additive_mask(const NodeRef& node, const Dim& tokens) {
    const double fill = node.attrs()[attr::fill];
    const auto id_of = [&](Input i) {
      return node.input(i) ? Scope::id_of(node.input(i)) : kAbsent;
    };
    Value& mask = masks_[{id_of(Bias), id_of(Keep), id_of(Lengths), fill}];
    if (mask) return mask;
    mask = early(node.input(Bias));
    const auto hide_unless = [&](const Value& seen, double hidden) {
      const Value more = b_.where(seen, scalar(b_, 0, DType::Float32), hidden);
      mask = mask ? mask + more : more;
    };
    if (node.input(Keep)) hide_unless(early(node.input(Keep)), fill);
    if (node.input(Lengths))
      hide_unless(b_.less(positions(tokens), early(node.input(Lengths))), -INFINITY);
    if (mask.rank() < 4) mask = b_.unsqueeze(mask, first_axes(4 - mask.rank()));
    return mask;
  }

  Value positions(const Dim& tokens) {
    return b_.range(0, Scope::of(b_).dim_values({tokens}, /*scalar=*/true), 1);
  }

  Reader reader_at(const PaddedRegion::Exit& exit, const Dim& tokens) {
    const NodeRef node = source_.node(exit.node);
    if (node.is(op::cpu::FlashAttention)) return {Reader::AnyQuery, additive_mask(node, tokens)};
    if (node.is(op::Gather))
      return {Reader::Positions, b_.gather(positions(tokens), early(node.input(1)))};
    if (node.is(op::Slice)) {
      std::vector<Value> inputs = {positions(tokens)};
      for (int i = 1; i < node.input_count(); ++i) inputs.push_back(early(node.input(i)));
      inputs[3] = {};
      return {Reader::Positions, Scope::of(b_).add(op_of(node), inputs)};
    }
    const Value mask = early(node.input(exit.input == 0 ? 1 : 0));
    Value flags = as_type(b_, mask, DType::Bool);
    if (node.is(op::Where) && exit.input == 2) flags = b_.logical_not(flags);
    const Ints others = node.is(op::fused::MatMul) ? Ints{1} : axes_between(2, mask.rank());
    return {Reader::Flags, b_.reduce_max(flags, others, {.keepdims = false})};
  }

  Value needed_in(const PaddedRegion& region) {
    Value& needed = needed_[&region];
    if (needed) return needed;
    std::vector<Reader> readers;
    const auto add = [&](const Reader& reader) {
      if (!std::ranges::count(readers, reader)) readers.push_back(reader);
    };
    for (const PaddedRegion::Exit& exit : region.exits) add(reader_at(exit, region.tokens));
    for (const auto& [index, _] : region.members) {
      const NodeRef node = source_.node(index);
      if (node.is(op::cpu::FlashAttention))
        add({Reader::NeededQuery, additive_mask(node, region.tokens)});
    }
    Dims sizes = {region.samples, region.tokens};
    for (const Dims& pair : region.assumed_equal)
      sizes.insert(sizes.end(), pair.begin(), pair.end());
    return needed = needed_rows(b_, sizes, readers);
  }

  Value packed(ValueId id, TokenAxes axes, const Value& needed) {
    if (packed_.contains(id)) return packed_[id];
    Value& entry = entries_[{id, axes.sample, axes.token, Scope::id_of(needed)}];
    return entry ? entry : entry = pack_rows(b_, replay_[id], needed, axes);
  }

  void copy_member(const NodeRef& node) {
    const PaddedRegion& region = *region_of_[Scope::index_of(node)];
    const auto& [axes, input_axes] = region.members.at(Scope::index_of(node));
    const Value needed = needed_in(region);
    const Node& original = node_of(node);
    std::vector<Value> inputs = replay_[original.inputs];
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (input_axes[i].token != kNoAxis)
        inputs[i] = packed(original.inputs[i], input_axes[i], needed);
    }
    Results results;
    if (node.is(op::cpu::FlashAttention)) {
      results = add_packed_attention(b_, node, inputs, needed);
    } else if (is_reshaping(node)) {
      Dims shape = named_shape(node.output());
      shape[axes.sample] = 1;
      shape[axes.token] = -1;
      results = b_.reshape(inputs[0], to_shape(shape));
    } else {
      results = copy_node(b_, original, inputs);
    }
    for (int i = 0; i < node.output_count(); ++i) packed_[original.outputs[i]] = results[i];
  }

  void copy_outsider(const NodeRef& node) {
    for (const ValueId input : node_of(node).inputs) {
      if (!packed_.contains(input) || replay_[input]) continue;
      const int source = source_.graph.values[input].producer;
      const PaddedRegion& region = *region_of_[source];
      replay_.bind(
          input, unpack_rows(b_, packed_[input], needed_[&region], region.members.at(source).axes));
    }
    replay_.copy(node_of(node));
    is_copied_[Scope::index_of(node)] = true;
  }

  Scope& source_;
  Builder b_;
  Replay replay_;
  std::vector<bool> is_copied_;
  std::map<int, const PaddedRegion*> region_of_;
  std::map<const PaddedRegion*, Value> needed_;
  /// The results of members, and the values from outside that they read, each as it is packed.
  std::map<ValueId, Value> packed_;
  std::map<std::tuple<ValueId, int64_t, int64_t, ValueId>, Value> entries_;
  std::map<std::tuple<ValueId, ValueId, ValueId, double>, Value> masks_;
};

}  // namespace

Graph skip_padding(Graph graph) {
  const auto attends = [](const Node& node) { return node.op->is(op::cpu::FlashAttention); };
  if (std::ranges::none_of(graph.nodes, attends)) return graph;
  Builder holder;
  Scope& source = Scope::of(holder);
  source.adopt(std::move(graph));
  try {
    const std::vector<PaddedRegion> regions = find_padded_regions(source);
    if (!regions.empty()) return PackedCopy(source, regions).copy();
  } catch (const NotYetKnown&) {  // NOLINT(bugprone-empty-catch)
    // The number of tokens depends on data, so the padding stays.
  }
  return finish(holder);
}

}  // namespace plait::cpu
