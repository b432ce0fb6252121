#include "runtime/cpu/cpu_backend.h"

#include <algorithm>
#include <cstdlib>

#include "builder/scope.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/elementwise.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/op_handles.h"
#include "patterns/patterns.h"
#include "runtime/cpu/elementwise/tile_program.h"
#include "runtime/cpu/instruction_sets.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/weight_format.h"
#include "runtime/cpu/product/weight_pool.h"
#include "runtime/cpu/quantized/rules.h"
#include "runtime/cpu/rows/padding.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

const Rules& rules() {
  static const Rules all = [] {
    Rules rules;
    add_matmul(rules);
    add_integer_products(rules);
    add_integer_epilogues(rules);
    add_quantized_movement(rules);
    add_lookups(rules);
    add_dequantized_sums(rules);
    add_block_quantized_matmul(rules);
    add_block_gather(rules);
    add_projection(rules);
    add_experts(rules);
    add_block_quantized_gradient(rules);
    add_quantization(rules);
    add_convolution(rules);
    add_inverted_residual(rules);
    add_pooling(rules);
    add_attention(rules);
    add_unread_rows(rules);
    add_packed_rows(rules);
    add_epilogue_patterns(rules.fusions);
    add_channels_last_patterns(rules.fusions);
    add_row_ops(rules);
    add_batch_norm(rules);
    add_cross_entropy(rules);
    add_reductions(rules);
    add_lstm(rules);
    add_widening(rules);
    add_transposed_convolution(rules);
    add_variable_convolution(rules);
    add_transposes(rules);
    add_trees(rules);
    add_elementwise(rules);
    add_quantized_elementwise(rules);
    return rules;
  }();
  return all;
}

bool may_have_narrow_weights(const Graph& graph) {
  const auto may_dequantize = [](const Node& node) {
    return node.op->has_bodies() || node.op->is(op::DequantizeLinear);
  };
  const auto is_narrow = [](const ValueInfo& value) {
    const DType dtype = value.fact.dtype;
    return (is_float(dtype) || is_integer(dtype)) && size_of(dtype) <= 2;
  };
  return std::ranges::any_of(graph.nodes, may_dequantize) ||
         std::ranges::any_of(graph.values, is_narrow);
}

// Only float32 is rounded, so narrower floats are widened first.
Replacement use_precision(Rewriter& b, const NodeRef& node, DType precision) {
  std::vector<Value> inputs = node.inputs();
  Value& weights = inputs[node.is(op::cpu::ExpertMatMul) ? 2 : Right];
  if (node.attrs().has(attr::precision) || !is_float(weights.dtype())) return std::nullopt;
  if (weights.dtype() != DType::Float32 && !node.is(op::cpu::ExpertMatMul))
    weights = b.constant(known_value(weights)->astype(DType::Float32));
  return Scope::of(b).add(op_of(node), inputs,
                          Attributes(node.attrs()).set(attr::precision, precision));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(Strings disabled, DType precision)
      : disabled_(std::move(disabled)), precision_(precision) {
    if (std::ranges::count(disabled_, kVectorize)) disabled_.emplace_back(kFuseElementwise);
  }

  Graph lower(Graph graph) const override {
    graph = simplify(std::exchange(graph, {}), disabled_);
    if (may_have_narrow_weights(graph))
      graph = rewrite(std::exchange(graph, {}), rules().opening, disabled_);
    PatternSet patterns = simplifying_patterns();
    patterns.insert(patterns.end(), rules().fusions.begin(), rules().fusions.end());
    const bool vectorizes = !std::ranges::count(disabled_, kVectorize);
    patterns.push_back(decomposing_pattern([&](const NodeRef& node) {
      const bool has_kernel = op_of(node).reference_kernel || rules().find(node);
      return !has_kernel && !(vectorizes && is_fusable(node, kTarget));
    }));
    graph = rewrite(std::exchange(graph, {}), patterns, disabled_);
    if (!std::ranges::count(disabled_, kSkipPadding)) graph = skip_padding(std::move(graph));
    PatternSet closing = rules().closing;
    if (precision_ != DType::Float32) {
      closing.push_back(
          {"precision",
           {op::fused::MatMul, op::cpu::Conv, op::cpu::VariableConv, op::cpu::ConvTranspose,
            op::cpu::InvertedResidual, op::cpu::ExpertMatMul},
           [&](Rewriter& b, const NodeRef& node) { return use_precision(b, node, precision_); }});
    }
    return rewrite(std::exchange(graph, {}), closing, disabled_);
  }

  Kernel kernel(const NodeRef& node, std::vector<bool>& absorbed) const override {
    const WeightPool::Use use(weights_);
    const KernelRule* kernel = rules().find(node);
    return kernel ? kernel->make(node, absorbed) : nullptr;
  }

 private:
  Strings disabled_;
  DType precision_;
  mutable WeightPool weights_;
};

}  // namespace

const FusionTarget kTarget{.runs = fits_tiles,
                           .multiplies = [](DType dtype) { return dtype == DType::Float32; },
                           .permutes_batches = true,
                           .leaves_sizes = false};

std::shared_ptr<const Backend> make_backend(Strings disabled_patterns, DType precision) {
  instruction_set_limit();  // caps Highway before any weight is packed
  return std::make_shared<CpuBackend>(std::move(disabled_patterns), precision);
}

bool has_bfloat16() {
  const bool is_native = instruction_set_limit() == InstructionSet::Best && simd::has_bfloat16();
  return is_native || std::getenv("PLAIT_EMULATE_BF16");
}

PatternSet all_patterns() {
  PatternSet patterns;
  for (const PatternSet* set : {&rules().opening, &rules().fusions, &rules().closing})
    patterns.insert(patterns.end(), set->begin(), set->end());
  return patterns;
}

Strings fast_ops() {
  Strings names = vectorized_ops();
  std::ranges::copy(rules().lowered_ops, std::back_inserter(names));
  for (const KernelRule& kernel : rules().kernels) {
    if (registry().find(kernel.op)) names.push_back(kernel.op);
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace plait::cpu
