#include "training/parameters/torch_operands.h"

#include <ranges>

#include "ir/op.h"

namespace plait::torch {
namespace {

// The inputs are the arguments at these positions.
Operand at_positions(const Call& call, size_t input, const std::vector<size_t>& positions) {
  return {input < positions.size() ? call.argument(positions[input]) : ""};
}

// MatMul(x, Transpose(w)) + bias, or Gemm(x, w, bias).
std::optional<Operand> of_linear(const Call& call, const Node& node, size_t input) {
  if (node.op->is(op::Transpose)) return Operand{call.argument(1)};
  if (node.op->is(op::Add)) return Operand{input == 1 ? call.argument(2) : ""};
  if (!node.op->is(op::MatMul) && !node.op->is(op::Gemm)) return std::nullopt;
  const bool is_transposed = input == 1 && !(node.op->is(op::Gemm) && node.attrs[attr::transB]);
  return Operand{call.argument(input), is_transposed ? Layout::Transposed : Layout::AsItIs};
}

// Before opset 21, an InstanceNormalization of the groups, then a Mul and an Add.
std::optional<Operand> of_group_norm(const Call& call, const Node& node, size_t input) {
  if (node.op->is(op::GroupNormalization)) return at_positions(call, input, {0, 2, 3});
  if (node.op->is(op::InstanceNormalization)) return Operand{};
  if (input != 1 || !is_one_of(node, {op::Mul, op::Add})) return std::nullopt;
  return Operand{call.argument(node.op->is(op::Mul) ? 2 : 3), Layout::AlongChannels};
}

// A norm that the exporter fused from several calls has the notes of the last: the product with
// the scale, or the sum with the bias. Its other argument is the normalised input.
std::optional<Operand> of_norm(const Call& call, size_t input) {
  if (call.function.find("_norm") != std::string::npos) return at_positions(call, input, {0, 2, 3});
  if (input != (call.function == "mul" ? 1 : 2)) return std::nullopt;
  const bool is_first_normalised =
      is_one_of(stem_of(call.argument(0)), {"mul", "div", "to", "_to_copy", "type_as"});
  return Operand{call.argument(is_first_normalised ? 1 : 0)};
}

Operand nth_reference(const Call& call, size_t n) {
  for (const std::string& item : call.arguments | std::views::join) {
    if (is_reference(item) && n-- == 0) return {item};
  }
  return {};
}

}  // namespace

std::optional<Operand> operand_of(const Call& call, const Node& node, size_t input) {
  const std::string& function = call.function;
  if (function == "linear") return of_linear(call, node, input);
  if (function == "group_norm") return of_group_norm(call, node, input);
  if (has_folded_batch_norm(call, node)) return std::nullopt;
  if (is_one_of(node, {op::LayerNormalization, op::RMSNormalization})) return of_norm(call, input);
  if (function == "addmm" && node.op->is(op::Gemm)) return at_positions(call, input, {1, 2, 0});
  if (node.op->is(op::PRelu) && input == 1) return Operand{call.argument(1), Layout::AlongChannels};
  if (node.op->is(op::Concat) || node.op->is(op::Einsum)) {
    if (is_one_of(function, {"cat", "concat", "einsum"})) return nth_reference(call, input);
  }
  const bool keeps_the_order =
      (function.find("conv") != std::string::npos &&
       is_one_of(node, {op::Conv, op::ConvTranspose})) ||
      (function.find("_norm") != std::string::npos &&
       is_one_of(node, {op::BatchNormalization, op::InstanceNormalization})) ||
      (function == "embedding" && node.op->is(op::Gather)) ||
      (is_one_of(function, {"add", "sub", "mul", "div", "pow", "matmul", "mm", "bmm", "where"}) &&
       is_one_of(node, {op::Add, op::Sub, op::Mul, op::Div, op::Pow, op::MatMul, op::Where}));
  if (keeps_the_order) return Operand{call.argument(input)};
  if (call.arguments.size() == 1 && node.inputs.size() == 1) return Operand{call.argument(0)};
  const bool moves_its_first =
      is_one_of(node, {op::Expand, op::Gather, op::GatherND, op::Reshape, op::Slice, op::Tile,
                       op::Transpose, op::Unsqueeze}) &&
      is_one_of(function, {"expand", "index", "index_select", "permute", "repeat", "reshape",
                           "select", "slice", "transpose", "unsqueeze", "view"});
  if (moves_its_first && input == 0) return Operand{call.argument(0)};
  return std::nullopt;
}

bool has_folded_batch_norm(const Call& call, const Node& node) {
  return call.is_batch_norm() && is_one_of(node, {op::Conv, op::ConvTranspose, op::Gemm});
}

}  // namespace plait::torch
