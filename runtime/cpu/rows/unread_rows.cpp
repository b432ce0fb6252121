// Moves a Slice or Gather up through the row-wise ops that only it reads. So a classifier's last
// layer is computed for one token, and a language model's head for the last.
#include <algorithm>
#include <map>
#include <ranges>

#include "builder/scope.h"
#include "patterns/matching.h"
#include "runtime/cpu/rows/row_wise.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

// The axis along which the node takes fewer rows than there are, and changes nothing else.
std::optional<int64_t> selected_axis(const NodeRef& node) {
  const Value x = node.input(0);
  if (node.is(op::Slice)) {
    if (!node.input(3) || known_ints(node.input(3)).size() != 1) return std::nullopt;
    return normalize_axis(known_ints(node.input(3))[0], x.rank());
  }
  const int axis = normalize_axis(node.attrs()[attr::axis], x.rank());
  const Dims& indices = node.input(1).shape();
  const Dim count = product(indices);
  const bool are_fewer = count == 1 ? x.dim(axis) != 1 : provably_less(count, x.dim(axis));
  return indices.size() <= 1 && are_fewer ? std::optional(axis) : std::nullopt;
}

class Cone {
 public:
  // Finds the nodes of which only the selected rows are read, from the last one back.
  Cone(Rewriter& b, const NodeRef& selection, int64_t axis) : b_(b), selection_(selection) {
    add_read(selection.input(0), axis);
    while (!candidates_.empty()) {
      const auto last = candidates_.extract(std::prev(candidates_.end()));
      consider(Scope::of(b).node(last.key()), last.mapped());
    }
  }

  bool saves_work() const {
    return std::ranges::any_of(members_, [](const Member& m) { return is_costly(m.node); });
  }

  /// The selection's input, with only its rows.
  Value narrowed() {
    for (const Member& member : members_ | std::views::reverse) narrow(member);
    return narrowed_.at(Scope::id_of(selection_.input(0)));
  }

 private:
  struct Reads {
    int64_t axis;
    int count = 0;
  };
  struct Member {
    NodeRef node;
    int64_t axis;
    Ints input_axes;
  };

  void add_read(const Value& value, int64_t axis) {
    const std::optional<NodeRef> source = producer(value);
    if (!source) return;
    Reads& reads = candidates_.try_emplace(Scope::index_of(*source), axis).first->second;
    reads.count += reads.axis == axis;
  }

  void consider(const NodeRef& node, const Reads& reads) {
    int64_t uses = 0;
    for (const Value& output : node.outputs()) uses += b_.uses(output);
    std::optional<Ints> axes = uses == reads.count ? matching_axes(node, reads.axis) : std::nullopt;
    if (!axes) return;
    const Dim rows = node.output().dim(reads.axis);
    for (int i = 0; i < node.input_count(); ++i) {
      int64_t& axis = (*axes)[i];
      if (axis == kNoAxis) continue;
      if (node.input(i).dim(axis) == rows) {
        add_read(node.input(i), axis);
      } else if (node.input(i).dim(axis) == 1) {
        axis = kNoAxis;
      }
    }
    members_.push_back({node, reads.axis, *axes});
  }

  void narrow(const Member& member) {
    const auto& [node, axis, input_axes] = member;
    std::vector<Value> inputs = node.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (input_axes[i] == kNoAxis) continue;
      const auto done = narrowed_.find(Scope::id_of(inputs[i]));
      inputs[i] = done != narrowed_.end()
                      ? done->second
                      : select(inputs[i], input_axes[i], node.output().dim(axis));
    }
    Results results;
    if (is_reshaping(node)) {
      Dims shape = node.output().shape();
      shape[axis] = inputs[0].dim(input_axes[0]);
      results = reshape_to(b_, inputs[0], shape);
    } else {
      results = Scope::of(b_).add(op_of(node), inputs, node.attrs(),
                                  {node.output_count(), node_of(node).name});
    }
    for (int i = 0; i < node.output_count(); ++i)
      narrowed_.emplace(Scope::id_of(node.output(i)), results[i]);
  }

  Value select(Value x, int64_t axis, const Dim& rows) {
    // It may turn out to have one row for all.
    if (x.dim(axis) != rows) {
      Dims shape(x.rank() - axis, 1);
      shape[0] = rows;
      x = b_.expand(x, shape);
    }
    std::vector<Value> inputs = selection_.inputs();
    if (selection_.is(op::Gather)) return b_.gather(x, b_.reshape(inputs[1], {-1}), {.axis = axis});
    inputs[0] = x;
    inputs[3] = b_.constant(Tensor({1}, Ints{axis}).astype(inputs[3].dtype()));
    return Scope::of(b_).add(op_of(selection_), inputs);
  }

  Rewriter& b_;
  const NodeRef& selection_;
  /// By the index of the node.
  std::map<int, Reads> candidates_;
  std::vector<Member> members_;
  std::map<ValueId, Value> narrowed_;
};

Replacement skip_unread_rows(Rewriter& b, const NodeRef& selection) {
  const std::optional<int64_t> axis = selected_axis(selection);
  if (!axis) return std::nullopt;
  Cone cone(b, selection, *axis);
  if (!cone.saves_work()) return std::nullopt;
  const bool drops_axis = selection.is(op::Gather) && selection.input(1).rank() == 0;
  return drops_axis ? b.squeeze(cone.narrowed(), {*axis}) : cone.narrowed();
}

}  // namespace

void add_unread_rows(Rules& rules) {
  rules.fusions.push_back({"skip-unread-rows", {op::Slice, op::Gather}, skip_unread_rows});
}

}  // namespace plait::cpu
