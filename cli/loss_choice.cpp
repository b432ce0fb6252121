#include "cli/loss_choice.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "autodiff/parameters.h"
#include "cli/dataset.h"
#include "ir/convert.h"
#include "ops/tensor/indices.h"
#include "training/final_activation.h"
#include "training/node_mapping.h"
#include "training/target_checks.h"

namespace plait::cli {
namespace {

const std::string kCrossEntropy = "cross-entropy", kSquaredError = "mse", kBinary = "bce";
const int64_t kIgnored = CrossEntropy{}.ignore_index;

/// The targets, and what their finite values are like.
struct Targets {
  Targets(std::string array_name, const Tensor& tensor)
      : name(std::move(array_name)), array(tensor), values(to_floats(tensor)) {
    std::set<double> distinct;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      are_whole &= value == std::trunc(value);
      are_probabilities &= value >= 0 && value <= 1;
      if (value != kIgnored && distinct.size() < 3) distinct.insert(value);
    }
    have_two_values = distinct.size() == 2;
  }

  bool are_binary() const { return are_whole && are_probabilities; }

  /// Whether they are probabilities that sum to 1 along the axis.
  bool are_shares(int axis) const {
    if (!are_probabilities || axis >= array.rank()) return false;
    constexpr double kRounding = 1e-2;
    const AroundAxis around(array.shape(), axis);
    Floats sums(around.outer * around.inner);
    for (size_t i = 0; i < values.size(); ++i) sums[position_of(i, around)] += values[i];
    return std::ranges::none_of(sums, [](double sum) { return std::abs(sum - 1) > kRounding; });
  }

  /// The class numbers, if they are one-hot along the axis.
  std::optional<Tensor> one_hot_labels(int axis) const {
    const auto is_bit = [](double value) { return value == 0 || value == 1; };
    if (!std::ranges::all_of(values, is_bit) || !are_shares(axis)) return std::nullopt;
    Shape shape = array.shape();
    shape.erase(shape.begin() + axis);
    Tensor labels(DType::Int64, shape);
    const AroundAxis around(array.shape(), axis);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == 0) continue;
      labels.data<int64_t>()[position_of(i, around)] = i / around.inner % around.size;
    }
    return labels;
  }

  /// An element's index once the axis is gone.
  static int64_t position_of(int64_t element, const AroundAxis& around) {
    return element / (around.size * around.inner) * around.inner + element % around.inner;
  }

  std::string name;
  Tensor array;
  Floats values;
  bool are_whole = true, are_probabilities = true, have_two_values = false;
};

/// One way to take the data.
struct Reading {
  std::string kind, predictions;
  /// For cross-entropy: the axis of the classes, and whether the targets have it too.
  int axis = -1;
  bool targets_have_classes = false;
};

std::string options_for(const Reading& reading, bool with_axis) {
  return message("--loss {} --predictions {}{}", reading.kind, reading.predictions,
                 with_axis ? message(" --class-axis {}", reading.axis) : "");
}

[[noreturn]] void refuse_to_guess(const Strings& choices) {
  std::string text;
  for (const std::string& choice : choices) text += "\n  " + choice;
  fail("the data fits more than one loss; choose with one of{}", text);
}

// Classes come last, or second as in images. An axis of a fixed size is the likelier.
template <class Fits>
Ints class_axes(const Dims& shape, const LossOptions& options, const Fits& fits) {
  const int64_t last = std::ssize(shape) - 1;
  Ints axes = last > 1 ? Ints{last, 1} : Ints{last};
  if (options.class_axis > 0) axes = {options.class_axis};
  std::erase_if(
      axes, [&](int axis) { return axis < 1 || axis > last || shape[axis] == 1 || !fits(axis); });
  if (axes.size() == 2 && !shape[1].is_constant()) return {last};
  if (axes.size() == 2 && !shape[last].is_constant()) return {1};
  return axes;
}

// The losses that suit targets of the predictions' own shape.
Strings kinds_for(const Targets& targets, FinalActivation::Kind activation, bool are_shares) {
  using enum FinalActivation::Kind;
  if (activation == Softmax || activation == LogSoftmax) {
    return {are_shares || targets.are_binary() ? kCrossEntropy : kSquaredError};
  }
  // Between 0 and 1 both losses are least at the same prediction. Outside, bce refuses the targets.
  if (activation == Sigmoid) {
    return {targets.are_probabilities && !targets.are_whole ? kSquaredError : kBinary};
  }
  if (are_shares && targets.are_binary()) return {kCrossEntropy};
  if (are_shares) return {kCrossEntropy, kSquaredError};
  const bool are_floats = is_float(targets.array.dtype());
  if (targets.are_binary() && !are_floats) return {kBinary};
  // Floats that are all 0 or 1, or integers such as -1 and 1, may be two classes or amounts.
  const bool may_be_classes = targets.have_two_values && (targets.are_binary() || !are_floats);
  return may_be_classes ? Strings{kBinary, kSquaredError} : Strings{kSquaredError};
}

std::vector<Reading> readings_of(Builder& b, const std::string& name, const Targets& targets,
                                 const LossOptions& options) {
  const Value predictions = b.value(name);
  const Dims shape = predictions.type().shape.value_or(to_dims(targets.array.shape()));
  const bool has_same_shape = shaped_like(shape, targets.array).has_value();
  std::vector<Reading> readings;

  const auto fits_as_labels = [&](int axis) {
    Dims positions = shape;
    positions.erase(positions.begin() + axis);
    return targets.are_whole && shaped_like(positions, targets.array);
  };
  if (options.kind == kCrossEntropy || (options.kind.empty() && !has_same_shape)) {
    for (const int axis : class_axes(shape, options, fits_as_labels)) {
      readings.push_back({kCrossEntropy, name, axis});
    }
  }
  if (!readings.empty() || !has_same_shape) return readings;

  Ints axes = class_axes(shape, options, [&](int axis) { return targets.are_shares(axis); });
  const Strings kinds =
      options.kind.empty()
          ? kinds_for(targets, final_activation(b, predictions).kind, !axes.empty())
          : Strings{options.kind};
  if (axes.empty()) axes = class_axes(shape, options, [](int) { return true; });
  for (const std::string& kind : kinds) {
    if (kind != kCrossEntropy) {
      readings.push_back({kind, name});
      continue;
    }
    for (const int axis : axes) readings.push_back({kind, name, axis, true});
  }
  return readings;
}

// The outputs that the targets may be for. Logits and their probabilities count as one.
Strings candidate_predictions(Builder& b, const Model& model, const std::string& targets) {
  Strings names;
  for (const auto& [name, type, has_default] : model.outputs()) {
    if (type.kind != Kind::Tensor || !is_float(type.dtype)) continue;
    if (name == targets) return {name};
    names.push_back(name);
  }
  require(!names.empty(), "no output of the model holds floats; name a value with --predictions");
  if (std::ranges::count(names, "logits") > 0) return {"logits"};
  Strings distinct;
  for (const std::string& name : names) {
    const auto restates = [&](const std::string& other) {
      return origin_of(b.value(other)) == origin_of(b.value(name));
    };
    if (std::ranges::none_of(distinct, restates)) distinct.push_back(name);
  }
  return distinct;
}

Reading only_reading(Builder& b, const Model& model, const Targets& targets,
                     const LossOptions& options) {
  const Strings candidates = options.predictions.empty()
                                 ? candidate_predictions(b, model, targets.name)
                                 : Strings{options.predictions};
  std::vector<Reading> readings;
  for (const std::string& name : candidates) {
    std::ranges::copy(readings_of(b, name, targets, options), std::back_inserter(readings));
  }
  if (readings.size() == 1) return readings[0];
  if (readings.empty()) {
    require(!options.kind.empty(),
            "the targets '{}', {}, are neither class numbers for '{}', {}, nor of its shape",
            targets.name, targets.array, candidates[0], b.value(candidates[0]).type());
    return {options.kind, candidates[0], options.class_axis > 0 ? options.class_axis : -1};
  }
  Strings choices;
  for (const Reading& reading : readings) {
    const bool has_choice_of_axis = reading.axis > 0 && b.value(reading.predictions).rank() > 2;
    choices.push_back(options_for(reading, has_choice_of_axis));
  }
  refuse_to_guess(choices);
}

// The arrays of numbers that are no inputs of the model, and have a row for each example.
Strings spare_arrays(const Model& model, const Arrays& arrays) {
  const std::vector<Port> inputs = model.inputs();
  Strings spare;
  std::set<int64_t> example_counts;
  for (const auto& [name, array] : arrays.tensors) {
    if (array.rank() == 0) continue;
    if (std::ranges::count(inputs, name, &Port::name) > 0) {
      example_counts.insert(array.dim(0));
    } else if (array.dtype() != DType::String) {
      spare.push_back(name);
    }
  }
  // A lone one stays, so that the error says what is wrong with it.
  if (spare.size() == 1 || example_counts.empty()) return spare;
  std::erase_if(spare,
                [&](auto& name) { return !example_counts.contains(arrays.tensors[name].dim(0)); });
  return spare;
}

std::string only_spare_array(const Model& model, const Arrays& arrays) {
  const Strings spare = spare_arrays(model, arrays);
  require(!spare.empty(),
          "the data has no array of targets, with numbers for each example, among {}; if the model "
          "computes its loss, name that with --loss",
          arrays.names());
  require(spare.size() == 1, "say with --targets which of the arrays {} holds the targets", spare);
  return spare[0];
}

// The output named "loss", or else the only scalar. Empty if the model computes no loss.
std::string own_loss(const Model& model, const Arrays& arrays) {
  Strings scalars, choices;
  bool has_predictions = false;
  for (const auto& [name, type, has_default] : model.outputs()) {
    if (name == "loss") return name;
    if (!is_float(type.dtype)) continue;
    const bool is_scalar = type.shape && type.shape->empty();
    has_predictions |= !is_scalar;
    if (!is_scalar) continue;
    scalars.push_back(name);
    choices.push_back("--loss " + name);
  }
  if (scalars.empty()) return "";
  for (const std::string& name : has_predictions ? spare_arrays(model, arrays) : Strings{}) {
    choices.push_back("--targets " + name);
  }
  if (choices.size() > 1) refuse_to_guess(choices);
  return scalars[0];
}

Loss loss_for(const Reading& reading, const std::string& targets) {
  if (reading.kind == kSquaredError) return MeanSquaredError{reading.predictions, targets};
  if (reading.kind == kBinary) return BinaryCrossEntropy{reading.predictions, targets};
  return CrossEntropy{.logits = reading.predictions,
                      .labels = targets,
                      .axis = reading.axis,
                      .soft_labels = reading.targets_have_classes};
}

// A fault in the last row is better found now than at the end of an epoch.
void check(const Reading& reading, const Value& predictions, const Targets& targets) {
  if (reading.kind == kBinary || reading.targets_have_classes) {
    check_probabilities(targets.name, targets.array);
  } else if (reading.kind == kCrossEntropy && predictions.type().shape) {
    check_labels(targets.name, converted(targets.name, targets.array, DType::Int64),
                 predictions.dim(reading.axis), kIgnored);
  }
}

}  // namespace

ChosenLoss choose_loss(const Model& model, Arrays& arrays, const LossOptions& options) {
  std::string own = options.kind;
  if (own.empty() && options.predictions.empty() && options.targets.empty()) {
    own = own_loss(model, arrays);
  }
  if (!own.empty() && own != kCrossEntropy && own != kSquaredError && own != kBinary) {
    return {own, message("the model's own '{}'", own)};
  }

  const Graph& graph = graph_of(model);
  Builder b(model_of(without_calls(graph)));
  const std::string name =
      options.targets.empty() ? only_spare_array(model, arrays) : options.targets;
  const auto chosen = [&](const Reading& reading, const std::string& input) {
    return ChosenLoss{loss_for(reading, input),
                      message("{} of '{}' against {}'{}'", reading.kind, reading.predictions,
                              input == name ? "" : "the array ", name)};
  };
  const Tensor* array = arrays.find(name);
  if (!array) {
    require(graph.names.contains(name), "the data has no array '{}'; it has {}", name,
            arrays.names());
    require(!options.kind.empty(), "targets that the model computes, as it does '{}', need --loss",
            name);
    const std::string first = candidate_predictions(b, model, "")[0];
    return chosen({options.kind, options.predictions.empty() ? first : options.predictions,
                   options.class_axis > 0 ? options.class_axis : -1},
                  name);
  }
  require(array->dtype() != DType::String, "the targets '{}' are text; number the classes from 0",
          name);

  const Targets targets(name, *array);
  Reading reading = only_reading(b, model, targets, options);
  check(reading, b.value(reading.predictions), targets);
  if (std::ranges::count(model.inputs(), name, &Port::name) > 0) return chosen(reading, name);

  // The array is meant, not whatever the model may compute under the same name.
  const std::string input =
      graph.names.contains(name) ? unused_name(graph, name + " (targets)") : name;
  const std::optional<Tensor> labels =
      reading.targets_have_classes ? targets.one_hot_labels(reading.axis) : std::nullopt;
  if (labels) reading.targets_have_classes = false;
  arrays.tensors.set(input, labels.value_or(targets.array));
  return chosen(reading, input);
}

}  // namespace plait::cli
