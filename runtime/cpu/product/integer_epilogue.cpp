#include "runtime/cpu/product/integer_epilogue.h"

#include <algorithm>

#include "builder/scope.h"
#include "patterns/matching.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/integers.h"

namespace plait::cpu {
namespace {

// The integer product that makes the value, if nothing else reads it.
std::optional<NodeRef> integer_product(const Rewriter& b, const Value& value) {
  const std::optional<NodeRef> node = b.used_once(value) ? producer(value) : std::nullopt;
  return node && is_any_of(*node, {"cpu.IntegerMatMul", "cpu.IntegerConv"}) ? node : std::nullopt;
}

// The product, with more inputs from `position` on.
Results extended(Builder& b, const NodeRef& product, IntegerInput position,
                 const std::vector<Value>& more) {
  std::vector<Value> inputs = product.inputs();
  inputs.resize(position);
  inputs.insert(inputs.end(), more.begin(), more.end());
  return Scope::of(b).add(op_of(product), inputs, product.attrs(), {.name = node_of(product).name});
}

Replacement fuse_bias(Rewriter& b, const NodeRef& add) {
  if (add.output().dtype() != DType::Int32) return std::nullopt;
  for (const auto& [value, bias] : both_orders(add)) {
    const std::optional<NodeRef> product = integer_product(b, value);
    if (product && !product->input(IntegerBias) && spans_columns(bias, value))
      return extended(b, *product, IntegerBias, {bias});
  }
  return std::nullopt;
}

// Cast(product) * scale -> the product with that scale.
Replacement fuse_scale(Rewriter& b, const NodeRef& mul) {
  if (!is_ranked_float(mul.output())) return std::nullopt;
  for (const auto& [value, scale] : both_orders(mul)) {
    const std::optional<NodeRef> cast = b.sole_producer(value, "Cast");
    const std::optional<NodeRef> product = cast ? integer_product(b, cast->input(0)) : std::nullopt;
    if (product && !product->input(Scale) && spans_columns(scale, value))
      return extended(b, *product, Scale, {scale});
  }
  return std::nullopt;
}

Replacement fuse_quantize(Rewriter& b, const NodeRef& quantize) {
  const std::optional<NodeRef> product = integer_product(b, quantize.input(0));
  if (!product || !quantizes_plainly(quantize)) return std::nullopt;
  const Value zero =
      quantize.input(2) ? quantize.input(2) : scalar(b, 0, quantize.output().dtype());
  return extended(b, *product, ResultScale, {quantize.input(1), zero});
}

// An input's one number, or its number for each column.
template <class T>
void spread(const Tensor& input, int64_t columns, T* to) {
  input.size() == 1 ? std::fill_n(to, columns, input.item<T>())
                    : std::copy_n(input.data<T>(), columns, to);
}

}  // namespace

std::string integer_product_signature(std::string_view name) {
  return message(
      "{}<float32>(a[integer], w[integer], bias?, residual?, a_zero[integer]?, w_zero[integer]?, "
      "integer_bias[int32]?, scale?, y_scale?, y_zero[integer]?; {}) -> y[any]",
      name, kEpilogueAttributes);
}

void finish_integer_shape(ShapeContext& c, Dims shape) {
  c.set_dtype(0, c.has_input(Scale) ? DType::Float32 : DType::Int32);
  if (c.has_input(ResultZero)) c.set_dtype(0, c.dtype(ResultZero));
  finish_product_shape(c, std::move(shape));
}

bool spans_columns(const Value& value, const Value& result) {
  if (!value.type().shape || value.rank() > result.rank()) return false;
  return is_one_number(value) ||
         (value.dim(-1) == result.dim(-1) && product(value.shape()) == result.dim(-1));
}

int64_t IntegerEpilogue::floats_needed(const KernelContext& c) {
  return 2 * packed_size(1, c.output().dim(-1)) +
         (c.has_input(ResultScale) ? c.output().size() : 0);
}

IntegerEpilogue::IntegerEpilogue(const KernelContext& c, const ZeroPointTerms& terms,
                                 const int32_t* row_sums, float* scratch)
    : columns_(c.output().dim(-1)),
      activation_(activation_of(c.attrs())),
      zeros_(terms.zeros.empty() ? nullptr : terms.zeros.data()),
      row_sums_(row_sums),
      bias_(floats_or_null(c, Bias)),
      residual_(floats_or_null(c, Residual)),
      offsets_(reinterpret_cast<int32_t*>(scratch)),
      sums_(static_cast<float*>(c.output().raw())),
      flip_(sign_flip(c.output())) {
  std::fill_n(offsets_, columns_, 0);
  if (c.has_input(IntegerBias)) spread(c.input(IntegerBias), columns_, offsets_);
  const int32_t a_zero = unsigned_zero_point(c, LeftZero, sign_flip(c.input(Left)));
  for (size_t j = 0; j < terms.column_sums.size(); ++j)
    offsets_[j] -= a_zero * terms.column_sums[j];
  if (c.has_input(Scale)) {
    scales_ = scratch + packed_size(1, columns_);
    spread(c.input(Scale), columns_, scales_);
  }
  if (c.has_input(ResultScale)) {
    sums_ = scratch + 2 * packed_size(1, columns_);
    bytes_ = static_cast<uint8_t*>(c.output().raw());
    result_scale_ = c.input(ResultScale).item<float>();
    result_zero_ = unsigned_zero_point(c, ResultZero, flip_);
  }
}

void IntegerEpilogue::finish(Range rows, Range columns, bool sums_are_floats) const {
  const auto from = [](const auto* data, int64_t offset) { return data ? data + offset : nullptr; };
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t at = row * columns_ + columns.begin;
    simd::finish_integer_row({.sums = sums_ + at,
                              .count = columns.size(),
                              .sums_are_floats = sums_are_floats,
                              .offsets = offsets_ + columns.begin,
                              .b_zeros = from(zeros_, columns.begin),
                              .row_sum = zeros_ ? row_sums_[row] : 0,
                              .scales = from(scales_, columns.begin),
                              .bias = from(bias_, columns.begin),
                              .residual = from(residual_, at)});
    simd::map_in_place(activation_, sums_ + at, columns.size());
    if (bytes_)
      simd::quantize(sums_ + at, result_scale_, result_zero_, flip_, bytes_ + at, columns.size());
  }
}

void add_integer_epilogues(Rules& rules) {
  rules.fusions.push_back({"fuse-bias", {"Add"}, fuse_bias});
  rules.fusions.push_back({"fuse-scale", {"Mul"}, fuse_scale});
  rules.fusions.push_back({"fuse-quantize", {"QuantizeLinear"}, fuse_quantize});
}

}  // namespace plait::cpu
