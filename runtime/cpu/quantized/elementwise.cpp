// cpu.QuantizedElementwise: a fused.Elementwise that dequantises the inputs which are bytes, and
// quantises its result, a tile at a time. Its scales and zero points are each input's, and then the
// result's.
#include "patterns/fusion/elementwise.h"

#include "builder/scope.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/elementwise/tile_program.h"
#include "runtime/cpu/quantized/rules.h"

namespace plait::cpu {
namespace {

const Op& quantized_elementwise_op() {
  static const Op op = Op(op::cpu::QuantizedElementwise)
                           .shape(fused_elementwise_op().shape_rule)
                           .with(Trait::Elementwise);
  return op;
}

Replacement fuse_result_quantize(Rewriter& b, const NodeRef& quantize) {
  const std::optional<NodeRef> chain = b.sole_producer(quantize.input(0), op::fused::Elementwise);
  const std::optional<Quantization> result = known_quantization(quantize);
  if (!chain || !result) return std::nullopt;
  std::vector<Value> inputs = chain->inputs();
  Floats scales;
  Ints zero_points;
  const auto note = [&](const Quantization& q) {
    scales.push_back(q.scale);
    zero_points.push_back(q.zero);
  };
  for (Value& input : inputs) {
    const std::optional<NodeRef> dequantize = producer(input, op::DequantizeLinear);
    const auto q = dequantize ? known_quantization(*dequantize) : std::nullopt;
    if (q) input = dequantize->input(0);
    note(q.value_or(Quantization()));
  }
  note(*result);
  Attributes attrs = chain->attrs();
  attrs.set(attr::dtype, quantize.output().dtype());
  attrs.set(attr::scales, scales).set(attr::zero_points, zero_points);
  return Scope::of(b).add(quantized_elementwise_op(), inputs, attrs);
}

Kernel make_kernel(const NodeRef& node, std::vector<bool>&) {
  const Attributes& attrs = node.attrs();
  std::vector<Quantization> quantizations;
  for (int i = 0; i <= node.input_count(); ++i) {
    quantizations.push_back({static_cast<float>(attrs[attr::scales][i]),
                             static_cast<uint8_t>(attrs[attr::zero_points][i])});
  }
  return tile_kernel(MapProgram(attrs[attr::code]), std::move(quantizations));
}

}  // namespace

void add_quantized_elementwise(Rules& rules) {
  rules.closing.push_back({"fuse-quantize", {op::QuantizeLinear}, fuse_result_quantize});
  rules.add_maker(op::cpu::QuantizedElementwise, make_kernel);
}

}  // namespace plait::cpu
