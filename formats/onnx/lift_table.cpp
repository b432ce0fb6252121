#include "formats/onnx/lift_table.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "builder/scope.h"
#include "plait/op/node.h"

namespace plait {

namespace {

int64_t take_integer(VersionedNode& n, std::string_view name, int64_t fallback) {
  const int64_t value = n.attrs.has(name) ? n.attrs.integer(name) : fallback;
  n.attrs.erase(name);
  return value;
}

double real_or(const VersionedNode& n, std::string_view name, double fallback) {
  return n.attrs.has(name) ? n.attrs.real(name) : fallback;
}

void default_to(VersionedNode& n, std::string_view name, const Attribute& value) {
  if (!n.attrs.has(name)) n.attrs.set(name, value);
}

Value needed_input(const VersionedNode& n, size_t i) {
  require(static_cast<bool>(n.input(i)), "needs at least {} inputs", i + 1);
  return n.input(i);
}

template <class T>
Tensor vector_of(const std::vector<T>& values) {
  return Tensor({std::ssize(values)}, values);
}

void ints_to_input(Builder& b, VersionedNode& n, std::string_view name, size_t position) {
  if (!n.attrs.has(name)) return;
  n.set_input(position, b.constant(vector_of(n.attrs.ints(name))));
  n.attrs.erase(name);
}

void real_to_input(Builder& b, VersionedNode& n, std::string_view name, size_t position,
                   DType dtype) {
  if (!n.attrs.has(name)) return;
  n.set_input(position, scalar(b, n.attrs.real(name), dtype));
  n.attrs.erase(name);
}

Value rank_from(Builder& b, const Value& x, int64_t axis) {
  return b.shape(b.shape(x, {.start = axis}));
}

/// `operand`, with dimensions of 1 appended so that its first one lines up with that axis of x.
Value aligned_at(Builder& b, const Value& operand, const Value& x, int64_t axis) {
  if (x.type().shape && operand.type().shape) {
    if (axis < -x.rank() || axis >= x.rank()) return operand;
    const int64_t missing = x.rank() - normalize_axis(axis, x.rank()) - operand.rank();
    if (missing <= 0) return operand;
    Ints axes(missing);
    std::iota(axes.begin(), axes.end(), operand.rank());
    return b.unsqueeze(operand, axes);
  }
  const Value missing = b.max({b.sub(rank_from(b, x, axis), rank_from(b, operand, 0)), 0});
  const Value ones = b.expand(Tensor::scalar<int64_t>(1), missing);
  return b.reshape(operand, b.concat({b.shape(operand), ones}, 0), {.allowzero = true});
}

Value shaped_like(Builder& b, const Value& y, const Value& x) {
  return b.reshape(y, b.shape(x), {.allowzero = true});
}

// Attributes that were renamed, dropped, or given other defaults.

void forget_consumed_inputs(Builder&, VersionedNode& n) {
  n.attrs.erase("consumed_inputs");
}

void forget_output_sequence(Builder&, VersionedNode& n) {
  n.attrs.erase("output_sequence");
}

void forget_blank_auto_pad(Builder&, VersionedNode& n) {
  if (n.attrs.has("auto_pad") && n.attrs.text("auto_pad").empty()) n.attrs.erase("auto_pad");
}

void broadcast_at_axis(Builder& b, VersionedNode& n) {
  if (take_integer(n, "broadcast", 0) && n.attrs.has("axis")) {
    n.inputs[1] = aligned_at(b, needed_input(n, 1), needed_input(n, 0), n.attrs.integer("axis"));
  }
  n.attrs.erase("axis");
}

void slope_per_channel(Builder& b, VersionedNode& n) {
  const Value slope = needed_input(n, 1);
  if (slope.type().shape && slope.rank() == 1) {
    n.inputs[1] = aligned_at(b, slope, needed_input(n, 0), 1);
  }
}

void cast_to_named_type(Builder&, VersionedNode& n) {
  std::string name = n.attrs.text("to");
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "float") name = "float32";
  if (name == "double") name = "float64";
  n.attrs.set("to", dtype_from_name(name));
}

void concat_on_channels(Builder&, VersionedNode& n) {
  default_to(n, "axis", 1);
}

void constant_as_tensor(Builder&, VersionedNode& n) {
  require(std::distance(n.attrs.begin(), n.attrs.end()) == 1, "needs exactly one value");
  const std::string form = n.attrs.begin()->first;
  const auto value = [&]() -> Tensor {
    if (form == "value_int") return Tensor::scalar(n.attrs.integer(form));
    if (form == "value_ints") return vector_of(n.attrs.ints(form));
    if (form == "value_float") return Tensor::scalar(n.attrs.real(form)).astype(DType::Float32);
    if (form == "value_floats") return vector_of(n.attrs.floats(form)).astype(DType::Float32);
    if (form == "value_string") return Tensor::scalar(n.attrs.text(form));
    if (form == "value_strings") return vector_of(n.attrs.strings(form));
    return n.attrs.tensor(form == "sparse_value" ? form : "value");
  }();
  n.attrs = {{"value", value}};
}

void whole_number_p(Builder&, VersionedNode& n) {
  const double p = real_or(n, "p", 2);
  require(p >= 1 && p <= 1024 && p == static_cast<int>(p), "p must be a whole number, got {}", p);
  n.attrs.set("p", static_cast<int>(p));
}

void grid_sample_modes(Builder&, VersionedNode& n) {
  if (!n.attrs.has("mode")) return;
  const std::string mode = n.attrs.text("mode");
  if (mode == "bilinear" || mode == "bicubic") n.attrs.set("mode", mode.substr(2));
}

void roi_align_without_shift(Builder&, VersionedNode& n) {
  default_to(n, "coordinate_transformation_mode", "output_half_pixel");
}

void selu_short_constants(Builder&, VersionedNode& n) {
  default_to(n, "alpha", 1.6732);
  default_to(n, "gamma", 1.0507);
}

void label_encoder_classes(Builder&, VersionedNode& n) {
  const Strings classes = n.attrs.strings("classes_strings");
  Ints positions(classes.size());
  std::iota(positions.begin(), positions.end(), 0);
  n.attrs.erase("classes_strings");
  if (needed_input(n, 0).dtype() == DType::String) {
    n.attrs.set("keys_strings", classes).set("values_int64s", positions);
  } else {
    n.attrs.set("keys_int64s", positions).set("values_strings", classes);
  }
}

// Attributes that became inputs.

void axes_as_input(Builder& b, VersionedNode& n) {
  if (n.op != "Unsqueeze" && n.attrs.ints_or("axes", {}).empty()) n.attrs.erase("axes");
  ints_to_input(b, n, "axes", 1);
}

void clip_bounds_as_inputs(Builder& b, VersionedNode& n) {
  real_to_input(b, n, "min", 1, needed_input(n, 0).dtype());
  real_to_input(b, n, "max", 2, needed_input(n, 0).dtype());
}

void dft_axis_as_input(Builder& b, VersionedNode& n) {
  n.set_input(2, b.constant(Tensor::scalar(take_integer(n, "axis", 1))));
}

void dropout_mode_as_input(Builder& b, VersionedNode& n) {
  if (!take_integer(n, "is_test", 0)) n.set_input(2, b.constant(Tensor::scalar(true)));
}

void dropout_ratio_as_input(Builder& b, VersionedNode& n) {
  real_to_input(b, n, "ratio", 1, DType::Float32);
}

void pads_as_inputs(Builder& b, VersionedNode& n) {
  ints_to_input(b, n, n.attrs.has("paddings") ? "paddings" : "pads", 1);
  real_to_input(b, n, "value", 2, needed_input(n, 0).dtype());
}

void shape_as_input(Builder& b, VersionedNode& n) {
  ints_to_input(b, n, "shape", 1);
}

void slice_bounds_as_inputs(Builder& b, VersionedNode& n) {
  ints_to_input(b, n, "starts", 1);
  ints_to_input(b, n, "ends", 2);
  ints_to_input(b, n, "axes", 3);
}

void split_sizes_as_input(Builder& b, VersionedNode& n) {
  if (n.input(1)) n.inputs[1] = as_type(b, n.inputs[1], DType::Int64);
  if (n.attrs.ints_or("split", {}).empty()) n.attrs.erase("split");
  ints_to_input(b, n, "split", 1);
}

void split_among_outputs(Builder&, VersionedNode& n) {
  if (!n.input(1)) default_to(n, "num_outputs", n.options.outputs);
}

void top_k_as_input(Builder& b, VersionedNode& n) {
  n.set_input(1, b.constant(Tensor({1}, {n.attrs.integer("k")})));
  n.attrs.erase("k");
}

// Inputs that changed their meaning.

// The scale and the bias had an element for each group, and now have one for each channel.
void group_norm_per_channel(Builder& b, VersionedNode& n) {
  const Value channels = b.shape(needed_input(n, 0), {.start = 1, .end = 2});
  for (const size_t i : {1, 2}) {
    const Value column = b.unsqueeze(needed_input(n, i), {1});
    n.inputs[i] = b.reshape(b.expand(column, b.div(channels, b.shape(n.inputs[i]))), {-1});
  }
}

// Tile(x, count, axis) repeated x along one axis.
void tile_one_axis(Builder& b, VersionedNode& n) {
  const auto as_vector = [&](size_t i) {
    return b.reshape(as_type(b, needed_input(n, i), DType::Int64), {1});
  };
  const Value ones = b.expand(Tensor::scalar<int64_t>(1), rank_from(b, needed_input(n, 0), 0));
  n.inputs = {n.inputs[0], b.scatter_elements(ones, as_vector(2), as_vector(1))};
}

void upsample_scales_as_input(Builder& b, VersionedNode& n) {
  if (!n.attrs.has("scales")) {
    n.attrs.set("scales", Floats{1, 1, n.attrs.real("height_scale"), n.attrs.real("width_scale")});
  }
  const Floats scales = n.attrs.floats("scales");
  n.attrs.erase("scales").erase("height_scale").erase("width_scale");
  n.set_input(1, b.constant(vector_of(scales).astype(DType::Float32)));
}

// Opset 11 cannot leave roi or scales out, so exporters pass empty tensors, and many still do.
void resize_without_placeholders(Builder&, VersionedNode& n) {
  for (size_t i = 1; i < n.inputs.size(); ++i) {
    if (n.inputs[i] && n.inputs[i].type().shape == Dims{0}) n.inputs[i] = Value();
  }
}

// Ops that have become several.

// Output i was read at input i / scale. The nearest element was the one below, or the one above
// on an axis that shrinks.
Results resize_asymmetric(Builder& b, VersionedNode n) {
  const Value scales = needed_input(n, 1);
  const bool nearest = !n.attrs.has("mode") || n.attrs.text("mode") == "nearest";
  const bool only_grows =
      n.op == "Upsample" ||
      (known_value(scales) &&
       std::ranges::all_of(known_floats(scales), [](double scale) { return scale >= 1; }));
  if (!nearest && n.attrs.text("mode") == "bilinear") n.attrs.set("mode", "linear");
  n.op = "Resize";
  n.attrs.set("coordinate_transformation_mode", "asymmetric");
  n.inputs = {n.inputs[0], Value(), scales};
  if (nearest && !only_grows) {
    n.attrs.set("nearest_mode", "ceil");
    n.inputs[2] = b.min({scales, 1});
    n.inputs = {add_newest(b, n), Value(), b.max({scales, 1})};
  }
  n.attrs.set("nearest_mode", "floor");
  return add_newest(b, std::move(n));
}

// All the axes from `axis` on counted as one.
Results softmax_of_rows(Builder& b, VersionedNode n) {
  const Value x = needed_input(n, 0);
  const int64_t axis = take_integer(n, "axis", 1);
  const auto later_axes_are_ones = [&] {
    if (!x.type().shape || axis < -x.rank() || axis >= x.rank()) return false;
    const auto later = x.shape().begin() + normalize_axis(axis, x.rank()) + 1;
    return std::all_of(later, x.shape().end(), [](const Dim& dim) { return dim == 1; });
  };
  if (axis == -1 || later_axes_are_ones()) {
    n.attrs.set("axis", axis);
    return add_newest(b, std::move(n));
  }
  n.inputs[0] = b.flatten(x, {.axis = axis});
  return shaped_like(b, add_newest(b, std::move(n)), x);
}

Results dropout_with_numeric_mask(Builder& b, VersionedNode n) {
  Results results = add_newest(b, std::move(n));
  if (results.size() > 1) results[1] = as_type(b, results[1], results[0].dtype());
  return results;
}

// Asking for statistics meant training, and outputs 3 and 4 were those of the batch itself.
Results batch_norm_by_outputs(Builder& b, VersionedNode n) {
  const Value x = needed_input(n, 0);
  const Value stored_mean = needed_input(n, 3);
  const int outputs = n.options.outputs;
  const bool is_test = take_integer(n, "is_test", 0);
  // Files that say "not spatial" and yet have statistics for each channel are common.
  const bool per_element =
      !take_integer(n, "spatial", 1) && !(stored_mean.type().shape && stored_mean.rank() == 1);
  if (per_element) {
    n.inputs[0] = b.flatten(x);
    for (size_t i = 1; i < n.inputs.size(); ++i) n.inputs[i] = b.reshape(n.inputs[i], {-1});
  }
  const bool trains = outputs > 1 && !is_test;
  n.attrs.set("training_mode", trains);
  n.options.outputs = trains ? 3 : 1;
  Results results = add_newest(b, n);
  if (is_test) {
    results.insert(results.end(), {n.input(3), n.input(4), n.input(3), n.input(4)});
  } else if (outputs > 3) {
    n.attrs.set("momentum", 0.0);
    const Results of_batch = add_newest(b, n);
    results.insert(results.end(), {of_batch[1], of_batch[2]});
  }
  for (size_t i = 0; per_element && i < results.size(); ++i) {
    results[i] = shaped_like(b, results[i], i == 0 ? x : stored_mean);
  }
  return results;
}

// Every input and output had a batch axis, and the first input gave each sample's length.
Results scan_each_sample(Builder& b, VersionedNode n) {
  const Value lengths = n.input(0);
  const int64_t scanned = n.attrs.integer("num_scan_inputs");
  require(scanned > 0 && scanned < std::ssize(n.inputs), "cannot scan {} of its inputs", scanned);
  const int64_t states = std::ssize(n.inputs) - 1 - scanned;
  if (n.attrs.has("directions")) {
    n.attrs.set("scan_input_directions", n.attrs.ints("directions")).erase("directions");
  }

  Builder sample = b.subgraph("sample");
  Scope::of(sample).faults = Faults::Defer;
  std::vector<Value> batches(n.inputs.begin() + (lengths ? 0 : 1), n.inputs.end());
  n.inputs.clear();
  for (const Value& batch : batches) n.inputs.push_back(sample.input("", {batch.dtype()}));
  Value padding;
  if (lengths) {
    const Value length = sample.reshape(n.inputs[0], {1});
    n.inputs.erase(n.inputs.begin());
    const Value unused = sample.sub(sample.shape(n.inputs[states], {.end = 1}), length);
    padding = sample.concat({Ints{0}, unused}, 0);
    for (size_t i = states; i < n.inputs.size(); ++i) {
      n.inputs[i] = sample.slice(n.inputs[i], {0}, length);
    }
  }
  const NodeOptions options = n.options;
  const Results results = add_newest(sample, std::move(n));
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const bool padded = lengths && i >= states;
    sample.output("", padded ? sample.pad(results[i], padding, Value(), {0}) : results[i]);
  }
  return b.op("Scan", batches, {{"body", sample}, {"num_scan_inputs", batches.size()}}, options);
}

// Ops that the standard has dropped, or that only ONNX Runtime puts in the default domain.

Results scatter(Builder& b, VersionedNode n) {
  n.op = "ScatterElements";
  return add_newest(b, std::move(n));
}

Results dynamic_slice(Builder& b, VersionedNode n) {
  n.op = "Slice";
  return add_newest(b, std::move(n));
}

Results affine(Builder& b, VersionedNode n) {
  return b.add(b.mul(needed_input(n, 0), real_or(n, "alpha", 1)), real_or(n, "beta", 0));
}

Results scale(Builder& b, VersionedNode n) {
  return b.scale(needed_input(n, 0), real_or(n, "scale", 1));
}

Results scaled_tanh(Builder& b, VersionedNode n) {
  return b.tanh(b.mul(needed_input(n, 0), n.attrs.real("beta"))) * n.attrs.real("alpha");
}

Results parametric_softplus(Builder& b, VersionedNode n) {
  return b.softplus(b.mul(needed_input(n, 0), n.attrs.real("beta"))) * n.attrs.real("alpha");
}

Results image_scaler(Builder& b, VersionedNode n) {
  const Value scaled = b.mul(needed_input(n, 0), real_or(n, "scale", 1));
  if (!n.attrs.has("bias")) return scaled;
  const Floats& bias = n.attrs.floats("bias");
  return b.add(scaled, Operand::numbers(Tensor({std::ssize(bias), 1, 1}, bias)));
}

// border is (left, top, right, bottom), and scale, if it is given, the result's (height, width).
Results crop(Builder& b, VersionedNode n) {
  const Ints border = n.attrs.ints("border");
  const Ints size = n.attrs.ints_or("scale", {});
  require(border.size() == 4 && (size.empty() || size.size() == 2),
          "needs a border of 4 numbers and a scale of 2, got {} and {}", border, size);
  const Value x = needed_input(n, 0);
  const Value start = b.constant(Tensor({2}, {border[1], border[0]}));
  const Value end = size.empty() ? b.sub(b.shape(x, {.start = 2}), Ints{border[3], border[2]})
                                 : b.add(start, size);
  return b.slice(x, start, end, {2, 3});
}

Results simplified_layer_norm(Builder& b, VersionedNode n) {
  require(n.options.outputs == 1, "its second output, which serves training, is not supported");
  n.op = "RMSNormalization";
  return add_newest(b, std::move(n));
}

void variance_over_flagged_axes(Builder&, VersionedNode& n) {
  require(take_integer(n, "normalize_variance", 1), "normalize_variance=0 is not supported");
  default_to(n, "axes", take_integer(n, "across_channels", 0) ? Ints{0, 1, 2, 3} : Ints{0, 2, 3});
}

Results graphcore_call(Builder& b, VersionedNode n) {
  n.op = "Call";
  return add_newest(b, std::move(n));
}

constexpr Lift kLifts[] = {
    {"Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid "
     "InstanceNormalization LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Reshape Selu "
     "Sigmoid Sqrt Sub Sum Tanh",
     6, forget_consumed_inputs},
    {"Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", 7, broadcast_at_axis},
    {"AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv", kEvery,
     forget_blank_auto_pad},
    {"BatchNormalization", 14, nullptr, batch_norm_by_outputs},
    {"Cast", 6, cast_to_named_type},
    {"Clip", 11, clip_bounds_as_inputs},
    {"Concat", 4, concat_on_channels},
    {"Constant", kEvery, constant_as_tensor},
    {"DFT", 20, dft_axis_as_input},
    {"Dropout", 7, dropout_mode_as_input},
    {"Dropout", 12, dropout_ratio_as_input},
    {"Dropout", 10, nullptr, dropout_with_numeric_mask},
    {"GRU LSTM RNN", 7, forget_output_sequence},
    {"GlobalLpPool LpPool", 2, whole_number_p},
    {"GridSample", 20, grid_sample_modes},
    {"GroupNormalization", 21, group_norm_per_channel},
    {"Hardmax LogSoftmax Softmax", 13, nullptr, softmax_of_rows},
    {"MeanVarianceNormalization", 9, variance_over_flagged_axes},
    {"Pad", 11, pads_as_inputs},
    {"PRelu", 7, slope_per_channel},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare",
     18, axes_as_input},
    {"ReduceSum Squeeze Unsqueeze", 13, axes_as_input},
    {"Reshape", 5, shape_as_input},
    {"Resize", 11, nullptr, resize_asymmetric},
    {"Resize", kEvery, resize_without_placeholders},
    {"RoiAlign", 16, roi_align_without_shift},
    {"Scan", 9, nullptr, scan_each_sample},
    {"Scatter", kEvery, nullptr, scatter},
    {"Selu", 6, selu_short_constants},
    {"Slice", 10, slice_bounds_as_inputs},
    {"Split", 13, split_sizes_as_input},
    {"Split", kEvery, split_among_outputs},
    {"Tile", 6, tile_one_axis},
    {"TopK", 10, top_k_as_input},
    {"Upsample", 9, upsample_scales_as_input},
    {"Upsample", kEvery, nullptr, resize_asymmetric},
    {"ai.onnx.ml.LabelEncoder", 2, label_encoder_classes},
    {"ai.graphcore.Call", kEvery, nullptr, graphcore_call},

    {"Affine", kEvery, nullptr, affine},
    {"Crop", kEvery, nullptr, crop},
    {"DynamicSlice", kEvery, nullptr, dynamic_slice},
    {"ImageScaler", kEvery, nullptr, image_scaler},
    {"ParametricSoftplus", kEvery, nullptr, parametric_softplus},
    {"Scale", kEvery, nullptr, scale},
    {"ScaledTanh", kEvery, nullptr, scaled_tanh},
    {"SimplifiedLayerNormalization", kEvery, nullptr, simplified_layer_norm},
};

}  // namespace

std::span<const Lift* const> lifts_of(std::string_view op) {
  static const auto by_op = [] {
    std::unordered_map<std::string_view, std::vector<const Lift*>> index;
    for (const Lift& lift : kLifts) {
      for (size_t start = 0, end = 0; end < lift.ops.size(); start = end + 1) {
        end = std::min(lift.ops.find(' ', start), lift.ops.size());
        index[lift.ops.substr(start, end - start)].push_back(&lift);
      }
    }
    return index;
  }();
  const auto found = by_op.find(op);
  return found == by_op.end() ? std::span<const Lift* const>() : found->second;
}

}  // namespace plait
