// An op that only moves or selects elements does so on bytes: DequantizeLinear goes below it, until
// it meets a product, or a QuantizeLinear with which it cancels.
#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "patterns/groups.h"
#include "patterns/matching.h"
#include "patterns/patterns.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/quantized/rules.h"

namespace plait::cpu {
namespace {

constexpr const char* kName = "move-bytes";

// A window of nothing but padding would give the lowest code in place of -infinity.
bool commutes_with_max(const NodeRef& pool, const NodeRef& dequantize) {
  const Ints pads = pool.attrs().ints_or(attr::pads, {});
  const Ints &kernel = pool.attrs()[attr::kernel_shape], ones(kernel.size(), 1);
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= kernel[i % kernel.size()]) return false;
  }
  return known_quantization(dequantize) && pool.output_count() == 1 &&
         pool.attrs().ints_or(attr::dilations, ones) == ones;
}

bool only_copies(const NodeRef& resize) {
  return resize.attrs()[attr::mode] == "nearest" &&
         resize.attrs()[attr::coordinate_transformation_mode] != "tf_crop_and_resize";
}

// op(Dequantize(x)) -> Dequantize(op(x)).
Replacement dequantize_later(Rewriter& b, const NodeRef& node) {
  const std::optional<NodeRef> dequantize = producer(node.input(0), op::DequantizeLinear);
  if (!dequantize || !dequantizes_plainly(*dequantize)) return std::nullopt;
  if (node.is(op::MaxPool) && !commutes_with_max(node, *dequantize)) return std::nullopt;
  if (node.is(op::Resize) && !only_copies(node)) return std::nullopt;
  if (!node.output().type().shape) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  inputs[0] = dequantize->input(0);
  if (node.is(op::Pad)) {
    constexpr int kValue = 2;
    if (node.input(kValue) && known_scalar(node.input(kValue)) != 0) return std::nullopt;
    inputs.resize(std::max<size_t>(inputs.size(), kValue + 1));
    inputs[kValue] = dequantize->input(2);
  }
  Results results = copy_node(b, node_of(node), inputs);
  for (Value& result : results) result = with_input(b, *dequantize, 0, result);
  return results;
}

// Quantize(Concat(parts)) -> Concat(Quantize(each part)), if one of them was bytes.
Replacement quantize_parts(Rewriter& b, const NodeRef& quantize) {
  const std::optional<NodeRef> concat = b.sole_producer(quantize.input(0), op::Concat);
  if (!concat || !quantizes_plainly(quantize)) return std::nullopt;
  std::vector<Value> parts = concat->inputs();
  const auto was_bytes = [](const Value& x) {
    return producer(x, op::DequantizeLinear).has_value();
  };
  if (std::ranges::none_of(parts, was_bytes)) return std::nullopt;
  for (Value& part : parts) part = with_input(b, quantize, 0, part);
  return copy_node(b, node_of(*concat), parts);
}

}  // namespace

void add_quantized_movement(Rules& rules) {
  // These are standard ops between DequantizeLinear and QuantizeLinear, and so share their
  // rewrites.
  Pattern decompose = decomposing_pattern([](const NodeRef&) { return true; });
  decompose.name = kName;
  decompose.ops = {op::microsoft::QLinearAveragePool, op::microsoft::QLinearConcat,
                   op::microsoft::QuantizeLinear, op::microsoft::DequantizeLinear};
  rules.opening.push_back(decompose);
  rules.opening.push_back(
      {kName,
       {op::Reshape, op::Flatten, op::Squeeze, op::Unsqueeze, op::Transpose, op::Slice, op::Split,
        op::Gather, op::Pad, op::DepthToSpace, op::SpaceToDepth, op::MaxPool, op::Resize},
       dequantize_later});
  rules.opening.push_back({kName, {op::QuantizeLinear}, quantize_parts});
  // So that weights which were moved are known again.
  PatternSet folding;
  add_folding_patterns(folding);
  for (Pattern& pattern : folding) {
    if (pattern.name != kWidenWeights) rules.opening.push_back(std::move(pattern));
  }
}

}  // namespace plait::cpu
