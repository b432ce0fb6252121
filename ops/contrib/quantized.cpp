// The 8-bit ops that ONNX Runtime's quantiser emits beside the standard's own.

#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

// A quantised operand is three inputs in a row: the integers, their scale and their zero point.
Value dequantized(Builder& b, const OpCall& c, size_t first) {
  return b.dequantize_linear(c.input(first), c.input(first + 1), c.input(first + 2));
}

// The inputs from `scale` on are the result's scale and zero point.
Value requantized(Builder& b, const OpCall& c, const Value& y, size_t scale) {
  const Value zero = c.input(scale + 1) ? c.input(scale + 1) : scalar(b, 0, c.input(0).dtype());
  return b.quantize_linear(y, c.input(scale), zero);
}

// The standard op of that name, between dequantising its operands and quantising its result.
Decomposition in_floats(std::string op, size_t operand_count) {
  return [=](Builder& b, const OpCall& c) -> Results {
    const bool channels_last = c.attrs.has("channels_last") && c.attrs.flag("channels_last");
    std::vector<Value> operands;
    for (size_t i = 0; i < operand_count; ++i) operands.push_back(dequantized(b, c, 3 * i));
    if (channels_last) {
      const Value x = operands[0];
      require(x.rank() >= 3, "x needs a batch, spatial axes and channels, got shape {}", x.shape());
      operands[0] = move_axis(b, x, x.rank() - 1, 1);
    }
    Value y = b.op(op, operands, attributes_for(op, c.attrs));
    if (channels_last) y = move_axis(b, y, 1, y.rank() - 1);
    return requantized(b, c, y, 3 * operand_count);
  };
}

Results quantized_softmax(Builder& b, const OpCall& c) {
  const Value x = dequantized(b, c, 0);
  const int64_t axis = c.attrs.integer("axis");
  if (c.attrs.integer("opset") >= 13) return requantized(b, c, b.softmax(x, {.axis = axis}), 3);
  return requantized(b, c, reshape_like(b, b.softmax(b.flatten(x, {.axis = axis})), x), 3);
}

Results quantized_concat(Builder& b, const OpCall& c) {
  require(c.inputs.size() % 3 == 2, "needs a scale and a zero point for each tensor");
  std::vector<Value> parts;
  for (size_t i = 2; i < c.inputs.size(); i += 3) parts.push_back(dequantized(b, c, i));
  return requantized(b, c, b.concat(parts, c.attrs.integer("axis")), 0);
}

Results quantized_where(Builder& b, const OpCall& c) {
  return requantized(b, c, b.where(c.input(0), dequantized(b, c, 1), dequantized(b, c, 4)), 7);
}

Results matmul_integer_to_float(Builder& b, const OpCall& c) {
  enum { A, B, AScale, BScale, AZero, BZero, Bias };
  const Value sums = b.matmul_integer(c.input(A), c.input(B), c.input(AZero), c.input(BZero));
  const Value scale = widen(b, c.input(AScale)) * widen(b, c.input(BScale));
  const Value y = plus_optional(b, b.cast(sums, scale.dtype()) * scale, widen(b, c.input(Bias)));
  return as_type(b, y, c.input(AScale).dtype());
}

Results dynamic_quantize_matmul(Builder& b, const OpCall& c) {
  enum { A, B, BScale, BZero, Bias };
  const Results a = b.op("DynamicQuantizeLinear", {c.input(A)});
  return b.op("com.microsoft.MatMulIntegerToFloat",
              {a[0], c.input(B), a[1], c.input(BScale), a[2], c.input(BZero), c.input(Bias)});
}

// The bias is in the units of the integer product. Without a scale for it, the result is float.
Results quantized_gemm(Builder& b, const OpCall& c) {
  enum { A, AScale, AZero, B, BScale, BZero, Bias, YScale };
  const auto matrix = [&](int input, std::string_view flag) {
    return c.attrs.flag(flag) ? b.transpose(c.input(input), {1, 0}) : c.input(input);
  };
  const Value sums =
      b.matmul_integer(matrix(A, "transA"), matrix(B, "transB"), c.input(AZero), c.input(BZero));
  const Value scale = c.input(AScale) * c.input(BScale) * c.attrs.real("alpha");
  const Value y = b.cast(plus_optional(b, sums, c.input(Bias)), DType::Float32) * scale;
  return c.input(YScale) ? requantized(b, c, y, YScale) : y;
}

// The weights are stored transposed. Only they are quantised here: the activations stay float.
Results dynamic_quantize_lstm(Builder& b, const OpCall& c) {
  enum { W = 1, R, WScale = 8, WZero, RScale, RZero };
  const auto weights = [&](int integers, int scale, int zero) {
    const auto per_column = [&](int input) {
      return b.reshape(b.cast(c.input(input), DType::Float32), {c.input(integers).dim(0), 1, -1});
    };
    const Value centred = b.cast(c.input(integers), DType::Float32) - per_column(zero);
    return b.transpose(centred * per_column(scale), {0, 2, 1});
  };
  std::vector<Value> inputs(c.inputs.begin(), c.inputs.begin() + WScale);
  inputs[W] = weights(W, WScale, WZero);
  inputs[R] = weights(R, RScale, RZero);
  return b.op("LSTM", inputs, c.attrs);
}

void define_in_floats(OpRegistry& r, const std::string& op, size_t operand_count,
                      const std::string& attributes = "") {
  const std::string second = operand_count == 2 ? "b, b_scale[float], b_zero_point?, " : "";
  r.define("com.microsoft.QLinear" + op + "<int8|uint8>(a, a_scale[float], a_zero_point?, " +
           second + "y_scale[float], y_zero_point?" + attributes + ") -> y")
      .decompose(in_floats(op, operand_count));
}

}  // namespace

void register_contrib_quantized(OpRegistry& r) {
  define_in_floats(r, "Add", 2);
  define_in_floats(r, "Mul", 2);
  define_in_floats(r, "Sigmoid", 1);
  define_in_floats(r, "LeakyRelu", 1, "; alpha: float = 0.01");
  define_in_floats(r, "GlobalAveragePool", 1, "; channels_last: bool = false");
  define_in_floats(r, "AveragePool", 1,
                   "; kernel_shape: ints, strides: ints?, pads: ints?, ceil_mode: bool = false, "
                   "count_include_pad: bool = false, auto_pad: string = NOTSET, "
                   "channels_last: bool = false");
  r.define(
       "com.microsoft.QLinearSoftmax<int8|uint8>(x, x_scale[float], x_zero_point?, y_scale[float], "
       "y_zero_point; axis: int = -1, opset: int) -> y")
      .decompose(quantized_softmax);
  r.define(
       "com.microsoft.QLinearConcat<int8|uint8>(y_scale[float], y_zero_point, "
       "operands[numeric]...; axis: int) -> y")
      .decompose(quantized_concat);
  r.define(
       "com.microsoft.QLinearWhere<int8|uint8>(condition[bool], a, a_scale[float], a_zero_point, "
       "b, b_scale[float], b_zero_point, y_scale[float], y_zero_point) -> y")
      .decompose(quantized_where);
  r.define(
       "com.microsoft.QGemm<float32>(a[integer], a_scale, a_zero_point[integer], b[integer], "
       "b_scale, b_zero_point[integer], bias[int32]?, y_scale?, y_zero_point[integer]?; "
       "alpha: float = 1.0, transA: bool = false, transB: bool = false) -> y[numeric]")
      .decompose(quantized_gemm);
  r.define(
       "com.microsoft.MatMulIntegerToFloat<float>(a[integer], b[integer], a_scale, b_scale, "
       "a_zero_point[integer]?, b_zero_point[integer]?, bias?) -> y")
      .decompose(matmul_integer_to_float);
  r.define(
       "com.microsoft.DynamicQuantizeMatMul<float32>(a, b[integer], b_scale, "
       "b_zero_point[integer]?, bias?) -> y")
      .decompose(dynamic_quantize_matmul);
  r.define(
       "com.microsoft.DynamicQuantizeLSTM<float32>(x, w[integer], r[integer], bias?, "
       "lengths[integer]?, initial_h?, initial_c?, peepholes?, w_scale, w_zero_point[integer], "
       "r_scale, r_zero_point[integer]; direction: string = forward, hidden_size: int?, "
       "input_forget: bool = false, activations: strings?, activation_alpha: floats?, "
       "activation_beta: floats?, clip: float?) -> y, last_h, last_c")
      .decompose(dynamic_quantize_lstm);
  // These came before the standard's own had 16-bit and 4-bit types.
  r.define(
       "com.microsoft.QuantizeLinear<float>(x, scale, zero_point[integer]?; axis: int = 1) "
       "-> y[integer]")
      .decompose(
          [](Builder& b, const OpCall& c) { return b.op("QuantizeLinear", c.inputs, c.attrs); });
  r.define(
       "com.microsoft.DequantizeLinear<float>(x[integer], scale, zero_point[integer]?; "
       "axis: int = 1) -> y")
      .decompose(
          [](Builder& b, const OpCall& c) { return b.op("DequantizeLinear", c.inputs, c.attrs); });
}

}  // namespace plait
