// The 8-bit ops that ONNX Runtime's quantiser emits beside the standard's own.

#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/nn/recurrence.h"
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
Decomposition in_floats(OpHandle op, size_t operand_count) {
  return [=](Builder& b, const OpCall& c) -> Results {
    const bool channels_last = c.attrs.has(attr::channels_last) && c.attrs[attr::channels_last];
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
  const int64_t axis = c.attrs[attr::axis];
  if (c.attrs[attr::opset] >= 13) return requantized(b, c, b.softmax(x, {.axis = axis}), 3);
  return requantized(b, c, reshape_like(b, b.softmax(b.flatten(x, {.axis = axis})), x), 3);
}

Results quantized_concat(Builder& b, const OpCall& c) {
  require(c.inputs.size() % 3 == 2, "needs a scale and a zero point for each tensor");
  std::vector<Value> parts;
  for (size_t i = 2; i < c.inputs.size(); i += 3) parts.push_back(dequantized(b, c, i));
  return requantized(b, c, b.concat(parts, c.attrs[attr::axis]), 0);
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
  const Results a = b.op(op::DynamicQuantizeLinear, {c.input(A)});
  return b.op(op::microsoft::MatMulIntegerToFloat,
              {a[0], c.input(B), a[1], c.input(BScale), a[2], c.input(BZero), c.input(Bias)});
}

// The bias is in the units of the integer product. Without a scale for it, the result is float.
Results quantized_gemm(Builder& b, const OpCall& c) {
  enum { A, AScale, AZero, B, BScale, BZero, Bias, YScale };
  const auto matrix = [&](int input, AttributeHandle<bool> flag) {
    return c.attrs[flag] ? b.transpose(c.input(input), {1, 0}) : c.input(input);
  };
  const Value sums = b.matmul_integer(matrix(A, attr::transA), matrix(B, attr::transB),
                                      c.input(AZero), c.input(BZero));
  const Value scale = c.input(AScale) * c.input(BScale) * c.attrs[attr::alpha];
  const Value y = b.cast(plus_optional(b, sums, c.input(Bias)), DType::Float32) * scale;
  return c.input(YScale) ? requantized(b, c, y, YScale) : y;
}

// x, rounded to 8 bits over its range. The gradient passes straight through.
Value dynamically_rounded(Builder& b, const Value& x) {
  const Results q = b.op(op::DynamicQuantizeLinear, {x});
  return x + b.stop_gradient(b.dequantize_linear(q[0], q[1], q[2]) - x);
}

enum LstmInput { W = 1, R, WScale = 8, WZero, RScale, RZero };

void dynamic_quantize_lstm_shape(ShapeContext& c) {
  transposed_lstm_shape(c);
  for (const auto& [weights, scale] : {std::pair(W, WScale), {R, RScale}}) {
    require(size_of(c.dtype(weights)) == 1 && c.dtype(scale + 1) == c.dtype(weights),
            "needs 8-bit weights and zero points of their type, got {} and {}", c.dtype(weights),
            c.dtype(scale + 1));
    const Dims& w = c.shape(weights);
    for (const int input : {scale + 0, scale + 1}) {
      const Dim count = product(c.shape(input));
      require(may_equal(count, w[0]) || may_equal(count, w[0] * w[2]),
              "needs a scale and a zero point for each direction or each column of {}, got {}", w,
              c.shape(input));
    }
  }
}

// The weights are stored transposed. The input is quantised as a whole, and the state in each step.
Results dynamic_quantize_lstm(Builder& b, const OpCall& c) {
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
  return decompose_lstm(b, {c.attrs, inputs, c.output_count}, dynamically_rounded);
}

}  // namespace

void register_contrib_quantized(OpRegistry& r) {
  r.define(op::microsoft::QLinearAdd).decompose(in_floats(op::Add, 2));
  r.define(op::microsoft::QLinearMul).decompose(in_floats(op::Mul, 2));
  r.define(op::microsoft::QLinearSigmoid).decompose(in_floats(op::Sigmoid, 1));
  r.define(op::microsoft::QLinearLeakyRelu).decompose(in_floats(op::LeakyRelu, 1));
  r.define(op::microsoft::QLinearGlobalAveragePool).decompose(in_floats(op::GlobalAveragePool, 1));
  r.define(op::microsoft::QLinearAveragePool).decompose(in_floats(op::AveragePool, 1));
  r.define(op::microsoft::QLinearSoftmax).decompose(quantized_softmax);
  r.define(op::microsoft::QLinearConcat).decompose(quantized_concat);
  r.define(op::microsoft::QLinearWhere).decompose(quantized_where);
  r.define(op::microsoft::QGemm).decompose(quantized_gemm);
  r.define(op::microsoft::MatMulIntegerToFloat).decompose(matmul_integer_to_float);
  r.define(op::microsoft::DynamicQuantizeMatMul).decompose(dynamic_quantize_matmul);
  r.define(op::microsoft::DynamicQuantizeLSTM)
      .shape(dynamic_quantize_lstm_shape)
      .decompose(dynamic_quantize_lstm);
  // These came before the standard's own had 16-bit and 4-bit types.
  r.define(op::microsoft::QuantizeLinear).decompose([](Builder& b, const OpCall& c) {
    return b.op(op::QuantizeLinear, c.inputs, c.attrs);
  });
  r.define(op::microsoft::DequantizeLinear).decompose([](Builder& b, const OpCall& c) {
    return b.op(op::DequantizeLinear, c.inputs, c.attrs);
  });
}

}  // namespace plait
