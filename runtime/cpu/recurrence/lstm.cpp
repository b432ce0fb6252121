// LSTM with constant weights and the usual activations: one product for the inputs of all steps,
// and then a direction for each thread.
#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "ops/nn/recurrence.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

enum Input { X, W, R, Bias, Lengths, InitialH, InitialC, Peepholes };
enum Output { Y, LastH, LastC };

bool is_plain_lstm(const NodeRef& node) {
  const Attributes& attrs = node.attrs();
  if (!is_ranked_float(node.output()) || node.input(Peepholes) || attrs.has(attr::clip))
    return false;
  if (attrs[attr::input_forget] || attrs[attr::layout] != 0) return false;
  const Strings names = attrs.has(attr::activations) ? attrs[attr::activations] : Strings();
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != (i % 3 == 0 ? op::Sigmoid : op::Tanh)) return false;
  }
  const auto constant = [&](Input i) {
    return known_value(node.input(i)) && known_value(node.input(i))->size() > 0;
  };
  return constant(W) && constant(R) && (!node.input(Bias) || constant(Bias));
}

// One sample's step. `gates` holds the sums for input, output, forget and candidate, in turn.
void advance(float* gates, float* h, float* cell, int64_t hidden) {
  const float *input = gates, *output = gates + hidden, *forget = gates + 2 * hidden;
  float* candidate = gates + 3 * hidden;
  simd::map_in_place({simd::MapOp::Sigmoid}, gates, 3 * hidden);
  simd::map_in_place({simd::MapOp::Tanh}, candidate, hidden);
  simd::normalize(candidate, 0, 1, input, nullptr, candidate, hidden);
  simd::normalize(cell, 0, 1, forget, candidate, cell, hidden);
  const simd::MapOperand state{cell};
  simd::map({simd::MapOp::Tanh}, &state, h, hidden);
  simd::normalize(h, 0, 1, output, nullptr, h, hidden);
}

class LstmKernel {
 public:
  LstmKernel(const NodeRef& node, std::vector<bool>& absorbed)
      : reversed_(node.attrs()[attr::direction] == "reverse") {
    const Tensor &w = *known_value(node.input(W)), &r = *known_value(node.input(R));
    directions_ = r.dim(0);
    hidden_ = r.dim(2);
    const int64_t gates = 4 * hidden_;
    input_weights_.emplace(
        WeightMatrix{{w.data<float>(), 1, w.dim(2)}, w.dim(2), directions_ * gates});
    bias_.resize(directions_ * gates);
    const Tensor* bias = known_value(node.input(Bias));
    for (int64_t d = 0; d < directions_; ++d) {
      recurrent_weights_.emplace_back(
          WeightMatrix{{r.data<float>() + d * gates * hidden_, 1, hidden_}, hidden_, gates});
      for (int64_t half = 0; bias && half < 2; ++half) {
        simd::add_in_place(&bias_[d * gates], bias->data<float>() + (2 * d + half) * gates, gates);
      }
    }
    absorbed[W] = absorbed[R] = true;
  }

  void operator()(KernelContext& c) const {
    const Tensor& x = c.input(X);
    const int64_t steps = x.dim(0), batch = x.dim(1), width = directions_ * 4 * hidden_;
    const Ints lengths = c.has_input(Lengths) ? c.ints(Lengths) : Ints(batch, steps);
    require_lengths(lengths, steps);
    auto* sums = static_cast<float*>(host_of(c).scratch(steps * batch * width * sizeof(float)));
    multiply({.m = steps * batch,
              .n = width,
              .k = x.dim(2),
              .a = {x.data<float>(), x.dim(2), 1},
              .packed_b = *input_weights_,
              .epilogue = {.y = sums, .stride = width, .bias = bias_.data()}});
    parallel_for(directions_, steps * batch * hidden_ * hidden_, [&](int64_t begin, int64_t end) {
      for (int64_t d = begin; d < end; ++d) run_direction(c, d, sums + d * 4 * hidden_, lengths);
    });
  }

 private:
  // Going through the weights backwards in every other step starts with those that are still in
  // the cache. In one order, weights that are a little too large for it would all be read anew.
  void add_recurrence(int64_t d, const float* h, int64_t batch, float* gates,
                      bool backwards) const {
    constexpr int64_t kPieceColumns = 128;
    const int64_t columns = 4 * hidden_, piece = thread_limit() == 1 ? kPieceColumns : columns;
    const int64_t pieces = pieces_for(columns, piece);
    for (int64_t i = 0; i < pieces; ++i) {
      const int64_t left = (backwards ? pieces - 1 - i : i) * piece;
      multiply({.m = batch,
                .n = std::min(piece, columns - left),
                .k = hidden_,
                .a = {h, hidden_, 1},
                .packed_b = recurrent_weights_[d].from(left),
                .epilogue = {
                    .y = gates + left, .stride = directions_ * columns, .residual = gates + left}});
    }
  }

  void run_direction(const KernelContext& c, int64_t d, float* sums, const Ints& lengths) const {
    const int64_t steps = c.input(X).dim(0), batch = std::ssize(lengths);
    const int64_t size = batch * hidden_, width = directions_ * 4 * hidden_;
    const auto start_state = [&](Input initial, Output last) {
      float* state = c.output(last).data<float>() + d * size;
      std::fill_n(state, size, 0.0f);
      if (c.has_input(initial)) std::copy_n(c.input(initial).data<float>() + d * size, size, state);
      return state;
    };
    float *h = start_state(InitialH, LastH), *cell = start_state(InitialC, LastC);
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t t = reversed_ || d == 1 ? steps - 1 - turn : turn;
      float* gates = sums + t * batch * width;
      add_recurrence(d, h, batch, gates, turn % 2 == 1);
      for (int64_t n = 0; n < batch; ++n) {
        float* y = c.output(Y).data<float>() + (t * directions_ + d) * size + n * hidden_;
        if (t < lengths[n]) {
          advance(gates + n * width, h + n * hidden_, cell + n * hidden_, hidden_);
          std::copy_n(h + n * hidden_, hidden_, y);
        } else {
          std::fill_n(y, hidden_, 0.0f);
        }
      }
    }
  }

  bool reversed_;
  int64_t directions_, hidden_;
  std::optional<PackedWeights> input_weights_;
  std::vector<PackedWeights> recurrent_weights_;
  std::vector<float> bias_;
};

}  // namespace

void add_lstm(Rules& rules) {
  const auto make = [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
    return LstmKernel(node, absorbed);
  };
  rules.kernels.push_back({op::LSTM, make, is_plain_lstm});
}

}  // namespace plait::cpu
