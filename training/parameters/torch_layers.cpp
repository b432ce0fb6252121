#include "training/parameters/torch_layers.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"

namespace plait::torch {
namespace {

// The size of the result's axis of features, or 0 if it is not known.
int64_t channels_of(const Site& site) {
  const std::optional<Dims>& shape = site.file.fact(site.node.outputs[0]).shape;
  if (!shape || shape->size() < 2) return 0;
  const Dim& dim = site.node.op->is(op::MatMul) ? shape->back() : (*shape)[1];
  return dim.is_constant() ? dim.value() : 0;
}

Tensor filled(DType dtype, int64_t size, double number) {
  return Tensor({size}, Floats(size, number)).astype(dtype);
}

// PyTorch draws a new layer's weights and bias from within 1 / sqrt(inputs of each output).
bool is_as_initialized(const Tensor& weights, const Tensor& bias) {
  const double bound = std::sqrt(static_cast<double>(weights.dim(0)) / weights.size());
  const auto is_within = [&](double number) { return std::abs(number) <= bound; };
  return std::ranges::all_of(to_floats(bias), is_within) &&
         std::ranges::all_of(to_floats(weights), is_within);
}

// The fused node keeps the name of its weight, unless that was then merged with an equal one.
const Member* weight_before(const Site& site, const Member* scale, const Members& members) {
  const auto is_free = [&](const Member* member) {
    return member->is_parameter && !member->is_mentioned && !members.is_defined(*member);
  };
  const Member* named = site.program.named(site.name_of(1));
  if (!named || is_free(named)) return named;
  for (const Member* member = scale; member && member != site.program.members().data();) {
    --member;
    if (is_free(member) && member->name.ends_with("weight")) return member;
  }
  return nullptr;
}

}  // namespace

const Tensor* Site::stored(size_t input) const {
  const bool is_given = input < node.inputs.size() && node.inputs[input] != kAbsent;
  return is_given ? stored_tensor(file, node.inputs[input]) : nullptr;
}

Value dropped_bias(const Site& site, Members& members) {
  const std::string& function = site.call.function;
  const bool has_bias = function == "linear" || function == "addmm" || function.starts_with("conv");
  const bool is_product = is_one_of(site.node, {op::Conv, op::ConvTranspose, op::Gemm, op::MatMul});
  if (!has_bias || !is_product || site.node.inputs.size() != 2) return {};
  const Member* bias = site.program.referred_to(site.call.argument(function == "addmm" ? 0 : 2));
  if (!bias || channels_of(site) == 0) return {};
  return members.read(*bias,
                      Tensor(site.file.fact(site.node.outputs[0]).dtype, {channels_of(site)}));
}

// PyTorch's list has, for each layer and direction, weight_ih, weight_hh and perhaps bias_ih and
// bias_hh. ONNX stacks the directions, joins the two biases, and orders the gates differently.
Value recurrent_weights(Builder& b, const Site& site, size_t input, int layer, int layers,
                        Members& members) {
  constexpr size_t kBias = 3;
  const auto lists_members = [&](const Strings& items) {
    return items.size() > 1 && site.program.referred_to(items.back());
  };
  const auto lists = site.call.arguments | std::views::reverse;
  const auto list = std::ranges::find_if(lists, lists_members);
  const Tensor* stored = site.stored(input);
  if (input < 1 || input > kBias || !stored || stored->size() == 0 || list == lists.end())
    return {};

  const bool is_lstm = site.node.op->is(op::LSTM);
  const Ints to_onnx = is_lstm ? Ints{0, 3, 1, 2} : Ints{1, 0, 2};
  const Ints to_torch = is_lstm ? Ints{0, 2, 3, 1} : Ints{1, 0, 2};
  const int64_t gates = std::ssize(to_onnx), directions = stored->dim(0);
  const int64_t each = std::ssize(*list) / (layers * directions), parts = input == kBias ? 2 : 1;
  if (each != 4 && (each != 2 || input == kBias)) return {};
  Shape shape(stored->shape().begin() + 1, stored->shape().end());
  shape.at(0) /= parts;

  Operands pieces;
  for (int64_t piece = 0; piece < directions * parts; ++piece) {
    const int64_t position =
        (layer * directions + piece / parts) * each + input - 1 + piece % parts;
    const Member* member = site.program.referred_to((*list)[position]);
    if (!member) return {};
    Ints chosen = to_torch;
    for (int64_t& gate : chosen) gate += piece * gates;
    const Value parameter =
        members.read(*member, blocks_of(*stored, directions * parts * gates, chosen, shape));
    if (!parameter) return {};
    members.add_alias(*member, site.name_of(input));
    pieces.push_back(blocks_of(b, parameter, gates, to_onnx, shape));
  }
  return b.reshape(b.concat(pieces, 0), stored->shape());
}

// The file has w' = w scale / deviation and b' = (b - mean) scale / deviation + shift. A fresh
// layer has a scale and a variance of 1, and a shift and a mean of 0.
std::optional<UnfoldedBatchNorm> UnfoldedBatchNorm::add(Builder& b, const Site& site,
                                                        const Value& x, Members& members) {
  const Call& call = site.call;
  const auto member_at = [&](size_t i) { return site.program.referred_to(call.argument(i)); };
  const Member *scale = member_at(1), *shift = member_at(2);
  const Member *mean = member_at(3), *variance = member_at(4);
  const int64_t channels = channels_of(site);
  const Tensor* folded = site.stored(1);
  const bool has_shift = site.node.inputs.size() > 2;
  if (!folded || !mean || !variance || members.is_defined(*mean) || channels == 0 ||
      (has_shift && !site.stored(2))) {
    return std::nullopt;
  }
  const Member* weight = weight_before(site, scale, members);
  if (!weight) return std::nullopt;
  const Member* bias = site.program.named(attribute_path(module_of(weight->name), "bias"));

  const size_t count = call.arguments.size();
  const double momentum = std::atof(call.argument(count - 2).c_str());
  const double epsilon = std::atof(call.argument(count - 1).c_str());
  const double deviation = std::sqrt(1 + epsilon);
  const auto times = [](const Tensor& tensor, double factor) {
    return mapped(tensor, [=](double number) { return number * factor; });
  };
  const Tensor zeros = filled(folded->dtype(), channels, 0),
               ones = filled(folded->dtype(), channels, 1);
  const Tensor& offset = has_shift ? *site.stored(2) : zeros;
  const auto define = [&](const Member* member, const Tensor& tensor) {
    return member ? members.define(*member, tensor) : b.constant(tensor);
  };

  std::vector<Value> inputs = {x, members.define(*weight, times(*folded, deviation))};
  if (bias) inputs.push_back(members.define(*bias, times(offset, deviation)));
  const std::vector<Value> normalized = {
      copy_node(b, site.node, inputs), define(scale, ones),
      define(shift, shift && !bias ? offset : zeros),
      define(mean, shift || bias ? zeros : times(offset, -deviation)), define(variance, ones)};
  if (has_shift && (bias || shift)) members.add_alias(bias ? *bias : *shift, site.name_of(2));

  const std::string name = site.node.name + "/batch_norm";
  const Value result =
      b.op(op::BatchNormalization, normalized,
           {{attr::epsilon, epsilon}, {attr::momentum, 1 - momentum}}, {.name = name});
  const bool is_fresh = identical(offset, zeros) || (bias && is_as_initialized(*folded, offset));
  return UnfoldedBatchNorm{result, name, is_fresh};
}

}  // namespace plait::torch
