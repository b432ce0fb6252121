// What each family of the CPU back end adds to it, and what they have in common.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/kernel_context.h"
#include "ir/op.h"
#include "patterns/rewriter.h"
#include "plait/op/shape_context.h"

namespace plait::cpu {

struct FastKernel {
  std::string op;
  /// See Backend::kernel.
  std::function<Kernel(const NodeRef&, std::vector<bool>& absorbed)> make;
  /// For a registered op: whether the kernel takes this node. If so, it is not decomposed.
  std::function<bool(const NodeRef&)> accepts = nullptr;
};

struct Rules {
  std::vector<FastKernel> kernels;
  /// These see the graph before its quantised weights are widened to floats.
  PatternSet opening;
  /// These turn registered ops into the back end's own, and fuse those. They run together with
  /// decomposition, so they see what a composite is made of too.
  PatternSet fusions;
  /// These run last, on what is left.
  PatternSet closing;
  /// The registered ops that `fusions` and `closing` take.
  Strings lowered_ops;
};

void add_matmul(Rules& rules);
void add_integer_matmul(Rules& rules);
void add_integer_convolution(Rules& rules);
void add_integer_epilogues(Rules& rules);
void add_coded_matmul(Rules& rules);
void add_quantization(Rules& rules);
void add_convolution(Rules& rules);
void add_inverted_residual(Rules& rules);
void add_pooling(Rules& rules);
void add_channels_last(Rules& rules);
void add_attention(Rules& rules);
void add_epilogues(Rules& rules);
void add_elementwise(Rules& rules);
void add_row_ops(Rules& rules);
void add_batch_norm(Rules& rules);
void add_cross_entropy(Rules& rules);
void add_reductions(Rules& rules);
void add_plain_convolution(Rules& rules);
void add_lstm(Rules& rules);
void add_widening(Rules& rules);
void add_transposed_convolution(Rules& rules);
void add_transposes(Rules& rules);

/// For FastKernel::make, where the kernel needs nothing of the node beforehand.
inline auto always(Kernel kernel) {
  return [kernel = std::move(kernel)](const NodeRef&, std::vector<bool>&) { return kernel; };
}

/// A float32 tensor of known rank.
bool is_ranked_float(const Value& value);
/// Whether that holds of every input that the node has.
bool all_ranked_floats(const NodeRef& node);

/// The op, which also takes the attributes of a registered one.
Op with_attributes_of(std::string_view registered, Op op);

/// The shape of output 0 of a registered op. The back end's ops get their checks this way.
Dims shape_by_rule(std::string_view op, const Attributes& attrs,
                   const std::vector<std::optional<Fact>>& inputs);

/// The kernel's state for these shapes: made by `make` on the first run, and then kept.
template <class State, class Make>
State& state_for_shapes(KernelContext& c, const Make& make) {
  std::shared_ptr<void>& held = host_of(c).shape_state();
  if (!held) held = std::make_shared<State>(make());
  return *static_cast<State*>(held.get());
}

/// An input's elements from `offset` on, or null if it is absent.
inline const float* floats_or_null(const KernelContext& c, int input, int64_t offset = 0) {
  return c.has_input(input) ? c.input(input).data<float>() + offset : nullptr;
}

}  // namespace plait::cpu
