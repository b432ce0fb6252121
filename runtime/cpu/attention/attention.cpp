// cpu.Attention: ScaledDotProductAttention a few queries at a time, so that the scores never leave
// the cache, on operands that are read and written through their transposes.
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/matching.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/matrix_stack.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/simd/rows.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

enum Input { Q, K, V, Bias, Keep };
constexpr AttributeHandle<Ints> kOrders[] = {attr::q_order, attr::k_order, attr::v_order};
constexpr int64_t kQueriesAtOnce = 48;

Ints inverse(const Ints& order) {
  Ints result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = static_cast<int64_t>(i);
  return result;
}

void attention_shape(ShapeContext& c) {
  std::vector<std::optional<Fact>> inputs(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    const Dims shape = i <= V ? ordered(c.shape(i), c.attrs(), kOrders[i]) : c.shape(i);
    inputs[i] = Fact(c.dtype(i), shape);
  }
  const Dims y = shape_by_rule(op::ScaledDotProductAttention, c.attrs(), inputs);
  c.set_shape(0, ordered(y, c.attrs(), attr::y_order));
}

const Op& attention_op() {
  static const Op op = Op(op::cpu::Attention).shape(attention_shape);
  return op;
}

class AttentionKernel {
 public:
  explicit AttentionKernel(const KernelContext& c)
      : batch_(batch_of(c)),
        q_(operand(c, Q)),
        k_(operand(c, K)),
        v_(operand(c, V)),
        y_(c.output().shape(), inverse(c.attrs().ints_or(attr::y_order, {})), batch_),
        scale_(c.attrs().has(attr::scale) ? c.attrs()[attr::scale]
                                          : 1 / std::sqrt(std::max<double>(q_.columns, 1))),
        fill_(c.attrs()[attr::fill]),
        nan_to_zero_(c.attrs()[attr::nan_to_zero]) {
    if (c.has_input(Bias)) bias_.emplace(c.input(Bias).shape(), Ints(), batch_);
    if (c.has_input(Keep)) keep_.emplace(c.input(Keep).shape(), Ints(), batch_);
  }

  void run(const KernelContext& c) const {
    const int64_t blocks = pieces_for(y_.rows, kQueriesAtOnce);
    const int64_t cost = (std::min(y_.rows, kQueriesAtOnce) + 4) * (k_.rows + 8) *
                         (q_.columns + v_.columns + 32) / 8;
    parallel_for(std::ssize(y_.offsets) * blocks, cost, [&](int64_t begin, int64_t end) {
      static thread_local ThreadMemory memory;
      const int64_t keys = k_.rows, stride = simd::whole_vectors(keys) + simd::kMaxLanes;
      const bool packs = y_.rows > 2;
      const int64_t keys_size = packs ? k_.columns * simd::whole_vectors(keys) : 0;
      const int64_t values_size = packs ? keys * simd::whole_vectors(v_.columns) : 0;
      float* spare = memory.floats(keys_size + values_size + (kQueriesAtOnce + 1) * stride);
      float* scores = spare + keys_size + values_size;
      Panels packed_keys{}, packed_values{};
      for (int64_t item = begin; item < end; ++item) {
        const int64_t head = item / blocks, block = item % blocks;
        const int64_t first = y_.rows * block / blocks,
                      rows = y_.rows * (block + 1) / blocks - first;
        const MatrixView transposed_keys = k_.view(c.input(K), head).transposed();
        const MatrixView values = v_.view(c.input(V), head);
        if (packs && (item == begin || block == 0)) {
          packed_keys = pack(simd::float32_format(), {transposed_keys, k_.columns, keys}, spare);
          packed_values =
              pack(simd::float32_format(), {values, keys, v_.columns}, spare + keys_size);
        }
        // Masks may broadcast a single query, whose scores are then computed once.
        const bool is_single = q_.rows == 1;
        multiply({.m = is_single ? 1 : rows,
                  .n = keys,
                  .k = q_.columns,
                  .a = q_.view(c.input(Q), head).from(is_single ? 0 : first, 0),
                  .b = transposed_keys,
                  .packed_b = packed_keys,
                  .epilogue = {.y = scores, .stride = stride, .alpha = scale_}});
        for (int64_t i = 1; is_single && i < rows; ++i)
          std::copy_n(scores, keys, scores + i * stride);
        for (int64_t i = 0; i < rows; ++i) {
          to_weights(c, head, first + i, scores + i * stride, scores + kQueriesAtOnce * stride);
        }
        multiply({.m = rows,
                  .n = v_.columns,
                  .k = keys,
                  .a = {scores, stride, 1},
                  .b = values,
                  .packed_b = packed_values,
                  .epilogue = {c.output().data<float>() + y_.offsets[head] + first * y_.row_stride,
                               y_.row_stride}});
      }
    });
  }

 private:
  static Shape batch_of(const KernelContext& c) {
    const Shape& stored = c.output().shape();
    Shape shape =
        c.attrs().has(attr::y_order) ? permuted(stored, inverse(c.attrs()[attr::y_order])) : stored;
    shape.resize(shape.size() - 2);
    return shape;
  }

  MatrixStack operand(const KernelContext& c, Input input) const {
    return {c.input(input).shape(), c.attrs().ints_or(kOrders[input], {}), batch_};
  }

  static int64_t row_start(const MatrixStack& mask, int64_t head, int64_t query) {
    return mask.offsets[head] + (mask.rows == 1 ? 0 : query * mask.row_stride);
  }

  // Masks one query's scores, and takes their softmax.
  void to_weights(const KernelContext& c, int64_t head, int64_t query, float* scores,
                  float* spare) const {
    const int64_t keys = k_.rows;
    const bool* keep =
        keep_ ? c.input(Keep).data<bool>() + row_start(*keep_, head, query) : nullptr;
    const float* bias =
        bias_ ? c.input(Bias).data<float>() + row_start(*bias_, head, query) : nullptr;
    // Either may be one number for all keys.
    if (keep && keep_->columns != keys) {
      if (!*keep) std::fill_n(scores, keys, fill_);
      keep = nullptr;
    }
    if (bias && bias_->columns != keys) {
      std::fill_n(spare, keys, *bias);
      bias = spare;
    }
    if (!simd::masked_softmax(scores, keep, fill_, bias, keys) && nan_to_zero_)
      std::fill_n(scores, keys, 0.0f);
  }

  Shape batch_;
  MatrixStack q_, k_, v_, y_;
  std::optional<MatrixStack> bias_, keep_;
  float scale_, fill_;
  bool nan_to_zero_;
};

void attention_kernel(KernelContext& c) {
  state_for_shapes<AttentionKernel>(c, [&] { return AttentionKernel(c); }).run(c);
}

Replacement lower_attention(Rewriter& b, const NodeRef& node) {
  if (!is_ranked_float(node.output())) return std::nullopt;
  return Scope::of(b).add(attention_op(), node.inputs(), node.attrs());
}

Replacement read_transposes_in_place(Rewriter& b, const NodeRef& node) {
  std::vector<Value> inputs = node.inputs();
  Attributes attrs = node.attrs();
  for (const Input i : {Q, K, V})
    inputs[i] = absorb_transpose(inputs[i], attrs, kOrders[i], 2).value_or(inputs[i]);
  if (inputs == node.inputs()) return std::nullopt;
  return Scope::of(b).add(attention_op(), inputs, attrs);
}

// Transpose(attention) -> attention that writes each head where the transpose would put it.
Replacement write_transposed(Rewriter& b, const NodeRef& transpose) {
  const std::optional<NodeRef> source = b.sole_producer(transpose.input(0), op::cpu::Attention);
  if (!source) return std::nullopt;
  const int rank = transpose.output().rank();
  const Ints order =
      permuted(source->attrs().ints_or(attr::y_order, first_axes(rank)), permutation_of(transpose));
  if (order.back() != rank - 1) return std::nullopt;
  return Scope::of(b).add(attention_op(), source->inputs(),
                          Attributes(source->attrs()).set(attr::y_order, order),
                          {.name = node_of(*source).name});
}

}  // namespace

void add_attention(Rules& rules) {
  rules.lowered_ops.emplace_back(op::ScaledDotProductAttention);
  rules.fusions.push_back({"fast-attention", {op::ScaledDotProductAttention}, lower_attention});
  rules.fusions.push_back({"transposes-as-views", {op::cpu::Attention}, read_transposes_in_place});
  rules.fusions.push_back({"transposes-as-views", {op::Transpose}, write_transposed});
  rules.kernels.push_back(
      {op::cpu::Attention, [](const NodeRef&, std::vector<bool>&) { return attention_kernel; }});
}

}  // namespace plait::cpu
