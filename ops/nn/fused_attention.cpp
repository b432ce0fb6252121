#include "ops/nn/fused_attention.h"

#include <cmath>

#include "builder/scope.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/broadcasting.h"

namespace plait::attention {
namespace {

Dims with_matrix(Dims shape, const Dim& rows, const Dim& columns) {
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

Dims scores_shape(const ShapeContext& c, const Dims& q, const Dims& k, const Dims& v) {
  require(q.size() >= 2 && k.size() >= 2 && v.size() >= 2,
          "q {}, k {} and v {} each need at least two axes", q, k, v);
  require(may_equal(q.back(), k.back()), "q {} and k {} need the same depth", q, k);
  const Dim& keys = k.end()[-2];
  require(may_equal(keys, v.end()[-2]), "k {} and v {} need as many rows", k, v);

  Dims shared = broadcast(with_matrix(k, 1, 1), with_matrix(v, 1, 1));
  const bool grouped = value_or(c.attrs(), attr::grouped);
  if (grouped) {
    require(q.size() >= 3 && k.size() >= 3 && v.size() >= 3 && may_equal(k.end()[-3], v.end()[-3]),
            "k {} and v {} need as many heads, to be shared by those of q {}", k, v, q);
    const Dim &heads = q.end()[-3], &groups = k.end()[-3];
    require(!provably_le(groups, 0) && may_equal(heads / groups * groups, heads),
            "{} query heads cannot share {} key heads", heads, groups);
    shared.end()[-3] = 1;
  }
  // The masks may enlarge the scores along any axis but that of the keys.
  Dims scores = broadcast(with_matrix(q, q.end()[-2], 1), shared);
  for (const Input mask : {Bias, Keep}) {
    if (c.has_input(mask)) scores = broadcast(scores, c.shape(mask));
  }
  scores.back() = keys;
  if (grouped) scores.end()[-3] = q.end()[-3];
  require_broadcasts_to(c, Bias, "bias", scores);
  require_broadcasts_to(c, Keep, "keep", scores);
  const Dims matrices = with_matrix(scores, 1, 1);
  require_broadcasts_to(c, Offsets, "offsets", matrices);
  require_broadcasts_to(c, Lengths, "lengths", matrices);
  require_broadcasts_to(c, Sink, "sink", matrices);
  return scores;
}

Operands operands_of(const OpCall& c) {
  return {c.input(Q),    c.input(K),       c.input(V),       c.input(Bias),
          c.input(Keep), c.input(Offsets), c.input(Lengths), c.input(Sink)};
}

// The formulas, on whole tensors of scores. Grouped heads are split into [key heads, query heads
// that share one], so that keys and values are broadcast and never copied.
class Formulas {
 public:
  Formulas(Builder& b, const Operands& operands, const Attributes& attrs)
      : b_(b), attrs_(attrs), dtype_(operands.q.dtype()) {
    if (attrs[attr::grouped] && operands.q.dim(-3) != operands.k.dim(-3))
      groups_ = operands.k.dim(-3);
    x_ = {prepared(operands.q),       prepared(operands.k),    prepared(operands.v),
          prepared(operands.bias),    prepared(operands.keep), prepared(operands.offsets),
          prepared(operands.lengths), prepared(operands.sink)};
    seen_ = seen_keys();

    scaled_ = times_scale(b.matmul(x_.q, transposed(x_.k)));
    const double cap = attrs[attr::softcap];
    capped_ = cap > 0 ? b.tanh(scaled_ / cap) * cap : scaled_;
    masked_ = x_.keep ? b.where(x_.keep, capped_, attrs[attr::fill]) : capped_;
    if (x_.bias) masked_ = masked_ + x_.bias;
    Value visible = visible_keys();
    if (attrs[attr::masked_to_zero]) visible = both(visible, unmasked_keys());
    if (visible) masked_ = b.where(visible, masked_, -INFINITY);
    weights_ = softmax(visible);
  }

  Value output() { return finished(b_.matmul(weights_, cleared(x_.v))); }

  std::array<Value, 4> stages() {
    return {finished(scaled_), finished(capped_), finished(masked_), finished(weights_)};
  }

  // With p = softmax(s) and dp = dy @ v^T: ds = p * (dp - sum(p * dp)).
  Results gradients(const Value& output_grad) {
    const Value dy = prepared(output_grad);
    const Value d_weights = b_.matmul(dy, transposed(cleared(x_.v)));
    const Value mean = b_.reduce_sum(weights_ * d_weights, {-1});
    const Value d_masked = weights_ * (d_weights - mean);
    Value d_scaled = x_.keep ? b_.where(x_.keep, d_masked, 0) : d_masked;
    if (const double cap = attrs_[attr::softcap]; cap > 0) {
      const Value tanh = (seen_ ? b_.where(transposed(seen_), capped_, 0) : capped_) / cap;
      d_scaled = d_scaled * b_.sub(1, tanh * tanh);
    }
    // The masks may have made many rows of one query.
    const Value q = b_.expand(x_.q, Dims{d_scaled.dim(-2), 1});
    const Value sink_weight = b_.sub(1, b_.reduce_sum(weights_, {-1}));
    return {finished(times_scale(b_.matmul(d_scaled, cleared(x_.k)))),
            for_keys(times_scale(b_.matmul(transposed(d_scaled), q))),
            for_keys(b_.matmul(transposed(weights_), dy)), finished(b_.neg(sink_weight * mean)),
            finished(d_masked)};
  }

 private:
  Value prepared(const Value& x) {
    if (!x || !groups_ || x.rank() < 3) return widen(b_, x);
    Dims shape = x.shape();
    const Dim outer = min(x.dim(-3), *groups_);
    shape.end()[-3] = x.dim(-3) / max(outer, 1);
    shape.insert(shape.end() - 3, outer);
    return reshape_to(b_, widen(b_, x), shape);
  }

  Value finished(const Value& x) {
    if (!groups_) return as_type(b_, x, dtype_);
    Dims shape = x.shape();
    shape.end()[-3] = x.dim(-4) * x.dim(-3);
    shape.erase(shape.end() - 4);
    return as_type(b_, reshape_to(b_, x, shape), dtype_);
  }

  Value for_keys(const Value& x) {
    return as_type(b_, groups_ ? b_.reduce_sum(x, {-3}, {.keepdims = false}) : x, dtype_);
  }

  Value transposed(const Value& x) { return swap_axes(b_, x, -2, -1); }
  Value both(const Value& x, const Value& y) { return x && y ? b_.logical_and(x, y) : x ? x : y; }

  Value times_scale(const Value& x) {
    if (attrs_.has(attr::scale)) return x * attrs_[attr::scale];
    return x * b_.reciprocal(b_.sqrt(size_as(b_, max(x_.q.dim(-1), 1), x.dtype())));
  }

  // Whether a query from `first` to `last` sees the key. Empty if all keys are seen.
  Value is_seen(const Value& key, const Operand& first, const Operand& last) {
    Value seen = x_.lengths ? b_.less(key, x_.lengths) : Value();
    if (!x_.offsets) return seen;
    const Value distance = b_.sub(key, x_.offsets);
    seen = both(seen, b_.less_or_equal(distance, last));
    const int64_t window = attrs_[attr::local_window_size];
    return window > 0 ? both(seen, b_.greater(distance + window, first)) : seen;
  }

  Value visible_keys() {
    if (!x_.offsets && !x_.lengths) return {};
    const Value query = b_.unsqueeze(positions(b_, x_.q.dim(-2)), {1});
    return is_seen(positions(b_, x_.k.dim(-2)), query, query);
  }

  Value seen_keys() {
    if (!x_.offsets && !x_.lengths) return {};
    return is_seen(b_.unsqueeze(positions(b_, x_.k.dim(-2)), {1}), 0, x_.q.dim(-2) - 1);
  }

  // A weight of 0 would not keep a NaN out.
  Value cleared(const Value& x) { return seen_ ? b_.where(seen_, x, 0) : x; }

  Value unmasked_keys() {
    const Value keep = attrs_[attr::fill] == -INFINITY ? x_.keep : Value();
    return both(keep, x_.bias ? b_.logical_not(b_.equal(x_.bias, -INFINITY)) : Value());
  }

  // Rows that get zeros are kept from the softmax, so that their gradient is 0 too.
  Value softmax(const Value& visible) {
    Value scores = masked_, zeroed;
    const Dim keys = scores.dim(-1);
    if (x_.sink)
      scores = b_.concat(
          {scores, b_.expand(x_.sink, with_matrix(scores.shape(), scores.dim(-2), 1))}, -1);
    if (attrs_[attr::nan_to_zero]) {
      const Value top = b_.reduce_max(scores, {-1});
      zeroed = b_.logical_or(b_.is_inf(top), b_.is_nan(top));
    } else if (attrs_[attr::masked_to_zero] && visible) {
      const Value flags = b_.cast(visible, scores.dtype());
      zeroed = b_.less(visible.rank() > 0 ? b_.reduce_max(flags, {-1}) : flags, 1);
    }
    const Value weights =
        zeroed ? b_.where(zeroed, 0, b_.softmax(b_.where(zeroed, 0, scores))) : b_.softmax(scores);
    return x_.sink ? slice_axis(b_, weights, -1, 0, keys) : weights;
  }

  Builder& b_;
  const Attributes& attrs_;
  DType dtype_;
  std::optional<Dim> groups_;
  Operands x_;
  Value seen_, scaled_, capped_, masked_, weights_;
};

void gradient_shape_rule(ShapeContext& c) {
  std::array shapes = gradient_shapes(c, c.shape(Q), c.shape(K), c.shape(V));
  for (int i = 0; i < c.output_count(); ++i) c.set_shape(i, std::move(shapes[i]));
}

const Op& gradient_op() {
  static const Op op =
      Op(op::FusedAttentionGrad)
          .shape(gradient_shape_rule)
          .decompose([](Builder& b, const OpCall& c) {
            return Formulas(b, operands_of(c), c.attrs).gradients(c.input(OutputGrad));
          });
  return op;
}

// The weights are computed again, so the forward pass keeps nothing but its inputs.
void attention_gradient(Builder& b, GradContext& g) {
  std::vector<Value> inputs = operands_of(g.node().call()).list();
  inputs.push_back(g.output_grad());
  const int last = g.wants(Bias) ? DBias : g.wants(Sink) ? DSink : DV;
  const Results gradients =
      Scope::of(b).add(gradient_op(), inputs, g.attrs(), {.outputs = last + 1});
  for (const auto& [input, gradient] :
       {std::pair(Q, DQ), {K, DK}, {V, DV}, {Sink, DSink}, {Bias, DBias}}) {
    if (g.wants(input)) g.set(input, unbroadcast(b, gradients[gradient], g.input(input)));
  }
}

}  // namespace

Dims output_shape(const ShapeContext& c, const Dims& q, const Dims& k, const Dims& v) {
  Dims y = scores_shape(c, q, k, v);
  y.back() = v.back();
  return y;
}

std::array<Dims, 5> gradient_shapes(const ShapeContext& c, const Dims& q, const Dims& k,
                                    const Dims& v) {
  const Dims scores = scores_shape(c, q, k, v);
  const Dim &queries = scores.end()[-2], &keys = scores.back();
  Dims key_heads = scores;
  if (c.attrs()[attr::grouped]) key_heads.end()[-3] = k.end()[-3];
  return {with_matrix(scores, queries, q.back()), with_matrix(key_heads, keys, k.back()),
          with_matrix(key_heads, keys, v.back()), with_matrix(scores, queries, 1), scores};
}

const Op& fused_op() {
  static const Op op = Op(op::FusedAttention)
                           .shape([](ShapeContext& c) {
                             c.set_shape(0, output_shape(c, c.shape(Q), c.shape(K), c.shape(V)));
                           })
                           .decompose([](Builder& b, const OpCall& c) -> Results {
                             return Formulas(b, operands_of(c), c.attrs).output();
                           })
                           .gradient(attention_gradient);
  return op;
}

Value attend(Builder& b, const Operands& operands, const Attributes& attrs) {
  // A kernel needs the ranks. Asking for them leaves the caller whole until they are known.
  for (const Value& operand : operands.list()) {
    if (operand) static_cast<void>(operand.rank());
  }
  return Scope::of(b).add(fused_op(), operands.list(), attrs);
}

std::array<Value, 4> score_stages(Builder& b, const Operands& operands, const Attributes& attrs) {
  // Adding the node checks the operands, and fills in the attributes.
  const NodeRef node = *producer(attend(b, operands, attrs));
  return Formulas(b, operands, node.attrs()).stages();
}

}  // namespace plait::attention
