#include "runtime/cpu/rows/padded_regions.h"

#include <algorithm>
#include <numeric>

#include "builder/replay.h"
#include "ir/axes.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/attention/kernels.h"
#include "runtime/cpu/rows/row_wise.h"

namespace plait::cpu {
namespace {

using namespace attention;

constexpr TokenAxes kSameForAll = {kNoAxis, kNoAxis};

// Of an operand of attention, which is [samples, heads, tokens, depth] in the order that it is
// read.
TokenAxes operand_axes(const NodeRef& node, Input i) {
  const Ints order = node.attrs().ints_or(kOperandOrders[i], first_axes(4));
  return {order[0], order[2]};
}

Dims sizes_of(const Value& value, TokenAxes axes) {
  return {value.dim(axes.sample), value.dim(axes.token)};
}

// Goes back from the outputs, noting of each node how its results are read.
class Search {
 public:
  explicit Search(Scope& scope)
      : scope_(scope),
        follows_product_(scope.graph.nodes.size()),
        reads_(scope.graph.nodes.size()),
        parents_(scope.graph.nodes.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    const std::vector<bool> live = live_nodes(scope.graph);
    const auto is_late = [&](const Value& input) { return !is_early(input); };
    for (int i = 0; i < std::ssize(live); ++i) {
      const NodeRef node = scope.node(i);
      follows_product_[i] = is_costly(node) || std::ranges::any_of(node.inputs(), is_late);
    }
    for (const Graph::Output& output : scope.graph.outputs) read(scope.value(output.value), {});
    for (int i = static_cast<int>(live.size()) - 1; i >= 0; --i) {
      if (live[i] && !join(scope.node(i))) leave_outside(scope.node(i));
    }
  }

  std::vector<PaddedRegion> regions() {
    for (const auto& [index, member] : members_) {
      const std::vector<Value> inputs = scope_.node(index).inputs();
      for (const Value& input : inputs) {
        if (members_.contains(source_of(input))) parents_[root(source_of(input))] = root(index);
      }
    }
    std::map<int, PaddedRegion> by_root;
    for (const auto& [index, member] : members_) by_root[root(index)].members[index] = member;
    for (const PaddedRegion::Exit& exit : exits_) {
      const int source = source_of(scope_.node(exit.node).input(exit.input));
      if (members_.contains(source)) by_root[root(source)].exits.push_back(exit);
    }
    std::vector<PaddedRegion> regions;
    for (auto& [_, region] : by_root) {
      if (complete(region)) regions.push_back(std::move(region));
    }
    return regions;
  }

 private:
  struct Reads {
    bool are_whole = false;
    /// Along which axes the readers choose tokens.
    std::optional<TokenAxes> axes;
  };

  int source_of(const Value& value) const {
    return value ? scope_.graph.values[Scope::id_of(value)].producer : kNoNode;
  }

  // Such a value can be computed before any region starts.
  bool is_early(const Value& value) const {
    return source_of(value) == kNoNode || !follows_product_[source_of(value)];
  }

  int root(int index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

  void read(const Value& value, std::optional<TokenAxes> axes) {
    if (source_of(value) == kNoNode) return;
    Reads& reads = reads_[source_of(value)];
    reads.are_whole |= !axes || axes->sample == kNoAxis || value.dim(axes->token) == 1 ||
                       reads.axes.value_or(*axes) != *axes;
    reads.axes = axes;
  }

  bool is_masked_attention(const NodeRef& node) const {
    if (!node.is(op::cpu::FlashAttention) || node.input(Offsets)) return false;
    const auto has_four_axes = [&](Input i) { return node.input(i).rank() == 4; };
    const std::array masks = {node.input(Bias), node.input(Keep), node.input(Lengths)};
    return node.output().rank() == 4 && std::ranges::all_of(std::array{Q, K, V}, has_four_axes) &&
           std::ranges::count(masks, Value()) < 3 &&
           std::ranges::all_of(masks, [&](const Value& mask) { return is_early(mask); });
  }

  std::optional<std::vector<TokenAxes>> attention_axes(const NodeRef& node, TokenAxes axes) const {
    if (!is_masked_attention(node)) return std::nullopt;
    const Ints order = node.attrs().ints_or(attr::y_order, first_axes(4));
    if (order[axes.sample] != 0 || order[axes.token] != 2) return std::nullopt;
    std::vector<TokenAxes> result(node.input_count(), kSameForAll);
    for (const Input i : {Q, K, V}) result[i] = operand_axes(node, i);
    const auto is_like_q = [&](Input i) {
      return sizes_of(node.input(i), result[i]) == sizes_of(node.input(Q), result[Q]);
    };
    return is_like_q(K) && is_like_q(V) ? std::optional(result) : std::nullopt;
  }

  static std::optional<std::vector<TokenAxes>> row_wise_axes(const NodeRef& node, TokenAxes axes) {
    const std::optional<Ints> samples = matching_axes(node, axes.sample, true);
    const std::optional<Ints> tokens = matching_axes(node, axes.token, true);
    if (!samples || !tokens) return std::nullopt;
    if (is_reshaping(node)) {
      Dims rest = named_shape(node.output());
      rest[axes.sample] = rest[axes.token] = 1;
      if (!is_static(rest) || product(rest) == 0) return std::nullopt;
    }
    std::vector<TokenAxes> result;
    for (int i = 0; i < node.input_count(); ++i) {
      const TokenAxes own = {(*samples)[i], (*tokens)[i]};
      const auto varies = [&](int64_t axis) {
        return axis != kNoAxis && node.input(i).dim(axis) != 1;
      };
      const bool is_packed = varies(own.sample) || varies(own.token);
      if (is_packed && (own.token == kNoAxis || node.input(i).dtype() == DType::String))
        return std::nullopt;
      result.push_back(is_packed ? own : kSameForAll);
    }
    return result;
  }

  bool join(const NodeRef& node) {
    const int index = Scope::index_of(node);
    const auto& [are_whole, axes] = reads_[index];
    if (are_whole || !axes || !follows_product_[index]) return false;
    const auto inputs =
        node.is(op::cpu::FlashAttention) ? attention_axes(node, *axes) : row_wise_axes(node, *axes);
    if (!inputs) return false;
    for (int i = 0; i < node.input_count(); ++i) read(node.input(i), (*inputs)[i]);
    members_[index] = {*axes, *inputs};
    return true;
  }

  // Only attention confirms these axes: a wrong guess ends in a region without any.
  std::optional<TokenAxes> exit_axes(const NodeRef& node, int input) const {
    if (is_masked_attention(node) && (input == K || input == V))
      return operand_axes(node, static_cast<Input>(input));
    const Value x = node.input(input);
    if (is_early(x) || !x.type().shape || x.rank() < 3) return std::nullopt;
    const auto along = [&](int64_t given) {
      const int token = normalize_axis(given, x.rank());
      return TokenAxes{token == 0 ? 1 : 0, token};
    };
    std::vector<Value> others = node.inputs();
    others.erase(others.begin() + input);
    if (!std::ranges::all_of(others, [&](const Value& other) { return is_early(other); }))
      return std::nullopt;
    if (node.is(op::Gather) && input == 0) return along(node.attrs()[attr::axis]);
    if (node.is(op::Slice) && input == 0 && node.input(3) && known_scalar(node.input(3)))
      return along(known_ints(node.input(3))[0]);
    const bool is_masking = node.is(op::Mul) || (node.is(op::Where) && input > 0);
    const bool is_pooling = node.is(op::fused::MatMul) && input == 1 && x.rank() == 3 &&
                            node.input_count() == 2 && !node.attrs().has(attr::a_order) &&
                            !node.attrs().has(attr::b_order);
    if (!is_masking && !is_pooling) return std::nullopt;
    const Value& mask = others[0];
    const bool is_fed = !known_value(mask) && mask.type().shape && mask.rank() == x.rank();
    return is_fed ? std::optional(along(1)) : std::nullopt;
  }

  void leave_outside(const NodeRef& node) {
    for (int i = 0; i < node.input_count(); ++i) {
      const std::optional<TokenAxes> axes = exit_axes(node, i);
      read(node.input(i), axes);
      if (axes) exits_.push_back({Scope::index_of(node), i, *axes});
    }
  }

  bool complete(PaddedRegion& region) const {
    const auto sizes_at = [&](const PaddedRegion::Exit& exit) {
      return sizes_of(scope_.node(exit.node).input(exit.input), exit.axes);
    };
    const auto attends = [&](const auto& member) {
      return scope_.node(member.first).is(op::cpu::FlashAttention);
    };
    const Dims sizes = sizes_at(region.exits.at(0));
    region.samples = sizes[0];
    region.tokens = sizes[1];
    const auto assume = [&](const Dims& these, const Dims& those) {
      for (size_t i = 0; i < these.size(); ++i) {
        if (as_named(these[i]) != as_named(those[i])) return false;
        const Dims pair = {these[i], those[i]};
        if (these[i] != those[i] && !std::ranges::count(region.assumed_equal, pair))
          region.assumed_equal.push_back(pair);
      }
      return true;
    };
    for (const auto& [index, member] : region.members) {
      const NodeRef node = scope_.node(index);
      if (!is_reshaping(node)) continue;
      Dims expected = named_shape(node.output());
      expected[member.axes.sample] = node.input(0).dim(member.input_axes[0].sample);
      expected[member.axes.token] = node.input(0).dim(member.input_axes[0].token);
      assume(node.output().shape(), expected);
    }
    return std::ranges::any_of(region.members, attends) &&
           std::ranges::all_of(region.exits,
                               [&](const auto& e) { return assume(sizes_at(e), sizes); });
  }

  Scope& scope_;
  /// These are by the index of the node. `parents_` is a forest with a tree for each region.
  std::vector<bool> follows_product_;
  std::vector<Reads> reads_;
  std::vector<int> parents_;
  std::map<int, PaddedRegion::Member> members_;
  std::vector<PaddedRegion::Exit> exits_;
};

}  // namespace

std::vector<PaddedRegion> find_padded_regions(Scope& scope) {
  return Search(scope).regions();
}

}  // namespace plait::cpu
