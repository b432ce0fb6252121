// cpu.ExpertMatMul: each row times the matrix of the expert that was chosen for it. The rows are
// sorted by expert, so that each matrix is read once, and one that nobody chose not at all.
#include "ops/contrib/experts.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/parallel.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/matching.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/block_weights.h"
#include "runtime/cpu/product/operands.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

/// x is [tokens, 1 or k, depth], and chosen [tokens, k]. The rest are as an ExpertLayer has them.
enum Input { X, Chosen, Weights, Zeros, Scales };

void expert_matmul_shape(ShapeContext& c) {
  const Dims &x = c.shape(X), &chosen = c.shape(Chosen), &w = c.shape(Weights);
  const Dim depth = c.attrs().has(attr::bits) ? w[2] * (8 / c.attrs()[attr::bits]) : w[2];
  require(may_equal(x[0], chosen[0]), "there are {} tokens, but the router has {}", x[0],
          chosen[0]);
  require(may_equal(x[2], depth), "the experts take rows of {}, got {}", depth, x[2]);
  c.set_dtype(0, DType::Float32);
  c.set_shape(0, {chosen[0], chosen[1], w[1]});
}

const Op& expert_matmul_op() {
  static const Op op = Op(op::cpu::ExpertMatMul).shape(expert_matmul_shape);
  return op;
}

// The kernel's blocks are the largest that suit it and lie within those of the file. 0 if none do.
int64_t kernel_block(int64_t bits, int64_t file_block) {
  for (const int64_t multiple : {16, 8}) {
    for (int64_t block = 256; block > 0; block -= multiple) {
      if (file_block % block == 0 && BlockWeights::suit(bits, block)) return block;
    }
  }
  return 0;
}

// Each of the last axis's floats, so many times.
Tensor repeated(const Tensor& x, int64_t times) {
  if (times == 1 || x.rank() == 0) return x;
  Tensor y = Tensor::uninitialized(DType::Float32, {x.size(), times});
  for (int64_t i = 0; i < x.size(); ++i)
    std::fill_n(y.data<float>() + i * times, times, x.data<float>()[i]);
  return y;
}

PackedWeights pack_expert(const NodeRef& node, int64_t expert) {
  const auto part = [&](int input) {
    if (!node.input(input)) return Tensor();
    const Tensor& all = *known_value(node.input(input));
    const auto* data = static_cast<const std::byte*>(all.raw()) + all.bytes() / all.dim(0) * expert;
    return Tensor::borrow(all.dtype(), {all.shape().begin() + 1, all.shape().end()}, data);
  };
  Tensor w = part(Weights);
  const int64_t columns = w.dim(0);
  if (!node.attrs().has(attr::bits)) {
    const DType precision = precision_of(node);
    if (w.dtype() != DType::Float16 || precision != DType::Float32) w = w.astype(DType::Float32);
    return PackedWeights({.values = {w.raw(), 1, w.dim(1), w.dtype()},
                          .depth = w.dim(1),
                          .columns = columns,
                          .precision = precision});
  }
  const int64_t bits = node.attrs()[attr::bits], depth = w.dim(1) * 8 / bits;
  const int64_t blocks = part(Scales).size() / columns;
  const int64_t block = kernel_block(bits, depth / blocks), times = depth / blocks / block;
  const BlockWeights weights{
      w.reshaped({columns, depth / block, block * bits / 8}),
      repeated(unpack_zero_points(part(Zeros), columns, blocks, bits), times),
      repeated(part(Scales).astype(DType::Float32), times),
      depth,
      bits,
      precision_of(node)};
  WeightMatrix matrix = weights.matrix();
  matrix.sources.clear();
  return PackedWeights(matrix);
}

void multiply_chosen(const std::vector<PackedWeights>& experts, KernelContext& c) {
  const Tensor& x = c.input(X);
  const std::span<const int64_t> chosen = c.input(Chosen).values<int64_t>();
  const int64_t count = std::ssize(chosen), depth = x.dim(2), columns = c.output().dim(2);
  const int64_t uses_of_row = c.input(Chosen).dim(1) / x.dim(1);
  auto* order =
      static_cast<int64_t*>(c.scratch(product(Shape{count, 2 + depth + columns, sizeof(float)})));
  auto* rows = reinterpret_cast<float*>(order + count);
  float* results = rows + count * depth;
  std::iota(order, order + count, 0);
  std::sort(order, order + count, [&](int64_t i, int64_t j) {
    return std::pair(chosen[i], i) < std::pair(chosen[j], j);
  });
  std::vector<Range> groups;
  for (int64_t i = 0; i < count; ++i) {
    if (i == 0 || chosen[order[i]] != chosen[order[i - 1]]) groups.push_back({i, i});
    ++groups.back().end;
  }

  const auto multiply_group = [&](Range group) {
    for (int64_t i = group.begin; i < group.end; ++i)
      std::copy_n(x.data<float>() + order[i] / uses_of_row * depth, depth, rows + i * depth);
    multiply({.m = group.size(),
              .n = columns,
              .k = depth,
              .a = {rows + group.begin * depth, depth, 1},
              .packed_b = experts.at(chosen[order[group.begin]]),
              .epilogue = {results + group.begin * columns, columns}});
    for (int64_t i = group.begin; i < group.end; ++i)
      std::copy_n(results + i * columns, columns, c.output().data<float>() + order[i] * columns);
  };
  // Threads take whole experts, the busiest first, if there are enough to go round.
  const int threads = thread_limit();
  if (std::ssize(groups) < 4 * threads)
    return static_cast<void>(std::ranges::for_each(groups, multiply_group));
  std::ranges::sort(groups, std::greater(), &Range::size);
  std::atomic<size_t> next = 0;
  parallel_for(threads, count * depth * columns / 16 / threads, [&](int64_t, int64_t) {
    for (size_t i = next++; i < groups.size(); i = next++) multiply_group(groups[i]);
  });
}

Kernel make_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  std::vector<PackedWeights> experts;
  for (int64_t i = 0; i < known_value(node.input(Weights))->dim(0); ++i)
    experts.push_back(pack_expert(node, i));
  std::fill(absorbed.begin() + Weights, absorbed.end(), true);
  return [experts = std::move(experts)](KernelContext& c) { multiply_chosen(experts, c); };
}

bool suits_kernel(const ExpertLayer& layer) {
  const auto is_stored = [](const Value& input) {
    return !input || (known_value(input) && known_value(input)->size() > 0);
  };
  if (!is_stored(layer.weights) || !is_stored(layer.scales) || !is_stored(layer.zero_points))
    return false;
  return !layer.bits || kernel_block(layer.bits, layer.block_size.value()) > 0;
}

// Where a layer does not suit, as when it is being trained, every expert's product is computed.
Replacement lower_experts(Rewriter& b, const NodeRef& node, DType precision) {
  const DType dtype = node.output().dtype();
  if (!is_narrow_float(dtype) || !node.input(0).type().shape) return std::nullopt;
  const auto product = [&](const Value& x, const Value& chosen, const ExpertLayer& layer) {
    if (!suits_kernel(layer)) return multiply_by_every_expert(b, x, chosen, layer);
    Attributes attrs;
    if (layer.bits) attrs.set(attr::bits, layer.bits);
    if (precision != DType::Float32) attrs.set(attr::precision, precision);
    const std::vector<Value> inputs{as_type(b, x, DType::Float32), chosen, layer.weights,
                                    layer.zero_points, layer.scales};
    return as_type(b, Scope::of(b).add(expert_matmul_op(), inputs, attrs), x.dtype());
  };
  const std::vector<Value> inputs = node.inputs();
  return mix_experts(b, {node.attrs(), inputs, 1}, node.is(op::microsoft::QMoE), product);
}

Replacement multiply_float_rows(Rewriter& b, const NodeRef& node) {
  return lower_experts(b, node, DType::Float32);
}

Replacement multiply_quantized_rows(Rewriter& b, const NodeRef& node) {
  if (node.attrs()[attr::accuracy_level] != kAllowsInt8) return std::nullopt;
  return lower_experts(b, node, DType::Int8);
}

}  // namespace

void add_experts(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {op::microsoft::MoE, op::microsoft::QMoE});
  rules.fusions.push_back({kQuantizeRows, {op::microsoft::QMoE}, multiply_quantized_rows});
  rules.fusions.push_back(
      {"chosen-experts", {op::microsoft::MoE, op::microsoft::QMoE}, multiply_float_rows});
  rules.add_maker(op::cpu::ExpertMatMul, make_kernel);
}

}  // namespace plait::cpu
