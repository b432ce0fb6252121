#include "training/parameters/roles.h"

#include <algorithm>
#include <cmath>

#include "autodiff/parameters.h"
#include "ir/convert.h"
#include "ir/op.h"
#include "training/parameters/torch_program.h"
#include "training/parameters/unfolding.h"

namespace plait {
namespace {

using torch::is_one_of;

// "weight" of "fc.weight", and "kernel" of "dense/kernel:0".
std::string_view last_part(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  return name.substr(name.find_last_of("./") + 1);
}

bool is_named_as_parameter(std::string_view name) {
  return is_one_of(last_part(name), {"weight", "bias", "kernel", "gamma", "beta"});
}

bool is_named_as_buffer(std::string_view name) {
  const std::string_view last = last_part(name);
  return is_one_of(last, {"mean", "std", "var", "variance", "mask"}) || last.ends_with("_mean") ||
         last.ends_with("_std") || last.ends_with("_var") || last.ends_with("_variance") ||
         last.ends_with("_mask") || last.ends_with("_cached") || last.ends_with("inv_freq");
}

// As exporters name what they fold, and tf2onnx the literal operands of ops.
bool is_named_as_literal(std::string_view name) {
  return name.find("/Constant_") != std::string_view::npos || name.starts_with("onnx::") ||
         name.starts_with("const_") ||
         (name.find('/') != std::string_view::npos &&
          is_one_of(last_part(name), {"x", "y", "Const"}));
}

// Zeros and ones to multiply by, or zeros and huge negative numbers to add.
bool is_mask(const Floats& numbers) {
  constexpr double kMasking = 1e4;
  const auto is_masking = [](double x) { return std::abs(x) >= kMasking; };
  const auto is_entry = [&](double x) { return x == 0 || x == 1 || is_masking(x); };
  return std::ranges::all_of(numbers, is_entry);
}

// Sines and cosines of positions: those of position 0 are zeros and ones, and position 1 has
// sin 1 or cos 1.
bool is_sinusoid(const Floats& numbers, int64_t width) {
  if (std::ssize(numbers) < 2 * width) return false;
  const auto is_of_one_radian = [](double x) {
    return std::abs(x - std::sin(1)) < 2e-3 || std::abs(x - std::cos(1)) < 2e-3;
  };
  const auto second_row = numbers.begin() + width;
  return std::all_of(numbers.begin(), second_row, [](double x) { return x == 0 || x == 1; }) &&
         std::any_of(second_row, second_row + width, is_of_one_radian) &&
         std::ranges::all_of(numbers, [](double x) { return std::abs(x) <= 1; });
}

// 1, r, r^2, ...: the frequencies of rotary or sinusoidal positions.
bool is_frequencies(const Floats& numbers) {
  if (numbers.size() < 3 || numbers[0] != 1 || !(0 < numbers[1] && numbers[1] < 1)) return false;
  for (size_t i = 2; i < numbers.size(); ++i) {
    if (!(std::abs(numbers[i] / (numbers[i - 1] * numbers[1]) - 1) < 1e-2)) return false;
  }
  return true;
}

bool is_fixed_table(const Tensor& tensor, bool is_only_combined) {
  if (tensor.size() == 0 || is_uniform(tensor)) return false;
  // Most tensors are learned, and need not be read past their first number.
  const double first = to_floats(blocks_of(tensor, tensor.size(), {0}, {}))[0];
  if (!is_mask({first})) return false;
  const Floats numbers = to_floats(tensor);
  if (is_frequencies(numbers)) return true;
  if (tensor.rank() < 2) return false;
  return is_sinusoid(numbers, tensor.dim(-1)) || (is_only_combined && is_mask(numbers));
}

bool is_layer(const Node& node) {
  return is_one_of(node,
                   {op::Conv, op::ConvTranspose, op::Gemm, op::MatMul, op::LSTM, op::GRU, op::RNN});
}

bool is_arithmetic(const Node& node) {
  return is_one_of(node, {op::Add, op::Sub, op::Mul, op::Div});
}

bool moves_elements(const Node& node) {
  return is_one_of(node, {op::Cast, op::Expand, op::Flatten, op::Identity, op::Pad, op::Reshape,
                          op::Resize, op::Slice, op::Squeeze, op::Transpose, op::Unsqueeze});
}

class Roles {
 public:
  explicit Roles(const Graph& graph) : graph_(graph), readers_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs) {
        if (input != kAbsent) readers_[input].push_back(&node);
      }
    }
    find_input_scaling();
  }

  bool is_constant(ValueId weight) const {
    const std::string& name = graph_.values[weight].name;
    const Tensor& tensor = *stored_tensor(graph_, weight);
    const auto only = [&](const auto& test) {
      return std::ranges::all_of(readers_[weight], [&](const Node* node) { return test(*node); });
    };
    const auto combines = [](const Node& node) {
      return !is_layer(node) && !node.op->is(op::Gather);
    };
    const auto scales = [](const Node& node) {
      return is_one_of(node, {op::Mul, op::Div, op::Pow, op::Max, op::Min, op::Clip, op::Where});
    };
    const auto starts_a_recurrence = [&](const Node& node) {
      constexpr int kFirstState = 5;
      const auto position = std::ranges::find(node.inputs, weight) - node.inputs.begin();
      return node.op->is(op::Expand) || (is_layer(node) && position >= kFirstState);
    };
    if (is_fixed_table(tensor, only(combines))) return true;
    if (is_named_as_parameter(name)) return false;
    if (is_named_as_buffer(name) || input_scaling_.contains(weight)) return true;
    return is_named_as_literal(name) && ((tensor.size() == 1 && only(scales)) ||
                                         (is_uniform(tensor) && only(starts_a_recurrence)));
  }

 private:
  // One number for each channel, by which an input is shifted or scaled before the first layer.
  void find_input_scaling() {
    std::map<ValueId, std::vector<ValueId>> scalings_of_input;
    for (const Graph::Input& input : graph_.inputs) {
      if (!input.fallback) scalings_of_input[input.value] = {};
    }
    for (const Node& node : graph_.nodes) {
      const auto is_input = [&](ValueId value) { return scalings_of_input.contains(value); };
      const auto data = std::ranges::find_if(node.inputs, is_input);
      if (data == node.inputs.end()) continue;
      std::vector<ValueId> scalings = scalings_of_input[*data];
      if (is_layer(node)) input_scaling_.insert(scalings.begin(), scalings.end());
      if (is_arithmetic(node)) {
        const ValueId other = source_of(node.inputs[data == node.inputs.begin()]);
        const std::optional<Tensor>& known = graph_.fact(other).value;
        if (!known || (known->size() > 1 && !std::ranges::count(known->shape(), known->size()))) {
          continue;
        }
        scalings.push_back(other);
      } else if (!moves_elements(node) || data != node.inputs.begin()) {
        continue;
      }
      scalings_of_input[node.outputs[0]] = scalings;
    }
  }

  ValueId source_of(ValueId value) const {
    for (int node; (node = graph_.values[value].producer) != kNoNode;) {
      if (!moves_elements(graph_.nodes[node])) break;
      value = graph_.nodes[node].inputs[0];
    }
    return value;
  }

  const Graph& graph_;
  std::vector<std::vector<const Node*>> readers_;
  std::set<ValueId> input_scaling_;
};

}  // namespace

std::set<ValueId> constants_by_role(const Graph& graph) {
  const Roles roles(graph);
  std::set<ValueId> constants;
  bool is_any_left = false;
  for (const ValueId weight : stored_values(graph)) {
    const Tensor& tensor = *stored_tensor(graph, weight);
    if (!is_float(tensor.dtype()) || tensor.rank() == 0) continue;
    if (roles.is_constant(weight)) {
      constants.insert(weight);
    } else {
      is_any_left = true;
    }
  }
  return is_any_left ? constants : std::set<ValueId>();
}

}  // namespace plait
