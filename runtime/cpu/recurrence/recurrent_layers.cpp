// RNN, GRU, LSTM and DynamicQuantizeLSTM with constant weights: one product for the inputs of all
// steps, and then a direction for each thread.
#include <algorithm>

#include "base/parallel.h"
#include "ops/nn/recurrence.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/recurrence/gate_weights.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

using simd::MapFunction;
using simd::MapOp;

enum Input { X, W, R, Bias, Lengths, InitialH, InitialC, Peepholes, WScale, WZero, RScale, RZero };
enum Output { Y, LastH, LastC };

enum class Cell { Rnn, Gru, GruResettingFirst, Lstm };

Cell cell_of(const NodeRef& node) {
  if (node.is(op::RNN)) return Cell::Rnn;
  if (!node.is(op::GRU)) return Cell::Lstm;
  return node.attrs()[attr::linear_before_reset] ? Cell::Gru : Cell::GruResettingFirst;
}

// Those of each direction in turn; none, if one of them has no vector function.
std::vector<MapFunction> functions_of(const NodeRef& node) {
  const OpHandle layer = node.is(op::RNN) ? op::RNN : node.is(op::GRU) ? op::GRU : op::LSTM;
  constexpr std::pair<OpHandle, MapOp> kFunctions[] = {{op::Sigmoid, MapOp::Sigmoid},
                                                       {op::Tanh, MapOp::Tanh},
                                                       {op::Relu, MapOp::Relu},
                                                       {op::LeakyRelu, MapOp::LeakyRelu},
                                                       {op::HardSigmoid, MapOp::HardSigmoid}};
  std::vector<MapFunction> functions;
  for (const GateActivation& activation : gate_activations(layer, node.attrs())) {
    const auto* entry =
        std::ranges::find_if(kFunctions, [&](auto known) { return activation.op == known.first; });
    if (entry == std::end(kFunctions)) return {};
    functions.push_back({entry->second, static_cast<float>(value_or(activation.attrs, attr::alpha)),
                         static_cast<float>(value_or(activation.attrs, attr::beta))});
  }
  return functions;
}

bool has_fast_kernel(const NodeRef& node) {
  const auto is_constant = [&](Input i) {
    return known_value(node.input(i)) && known_value(node.input(i))->size() > 0;
  };
  if (!is_ranked_float(node.output()) || !is_constant(W) || !is_constant(R)) return false;
  if (node.input(Bias) && !is_constant(Bias)) return false;
  if (node.is(op::microsoft::DynamicQuantizeLSTM)) {
    if (!std::ranges::all_of(std::array{WScale, WZero, RScale, RZero}, is_constant)) return false;
    // Deeper sums of bytes could overflow.
    const auto is_shallow = [&](Input i) {
      return node.input(i).dim(1).value() <= kDeepestByteSum;
    };
    if (!is_shallow(W) || !is_shallow(R)) return false;
  }
  return !functions_of(node).empty();
}

// y = a * b + c, where c may be null.
void multiply_add(const float* a, const float* b, const float* c, float* y, int64_t count) {
  simd::normalize(a, 0, 1, b, c, y, count);
}

struct Direction {
  GateWeights on_input, on_state;
  /// For a GRU that resets its state before this product.
  std::optional<GateWeights> on_reset_state;
  /// The second is for a GRU that resets afterwards, and is added before that.
  std::vector<float> bias, state_bias;
  std::vector<MapFunction> activations;
  bool is_reversed;
};

// What one sample has in one step.
struct Sample {
  /// The sums of the gates, side by side.
  float* gates;
  /// As many more.
  float* spare;
  float *h, *cell;
};

class RecurrentKernel {
 public:
  RecurrentKernel(const NodeRef& node, std::vector<bool>& absorbed)
      : cell_(cell_of(node)),
        hidden_(node.output().dim(-1).value()),
        width_(hidden_ * (cell_ == Cell::Rnn    ? 1
                          : cell_ == Cell::Lstm ? 4
                                                : 3)),
        is_batch_first_(value_or(node.attrs(), attr::layout) == 1),
        couples_gates_(value_or(node.attrs(), attr::input_forget)) {
    if (node.attrs().has(attr::clip)) {
      const auto limit = static_cast<float>(node.attrs()[attr::clip]);
      clip_ = {MapOp::Clamp, -limit, limit};
    }
    for (int64_t d = 0; d < node.input(W).dim(0).value(); ++d)
      directions_.push_back(make_direction(node, d));
    absorbed[W] = absorbed[R] = true;
  }

  void operator()(KernelContext& c) const {
    const Tensor& x = c.input(X);
    const int64_t steps = x.dim(is_batch_first_ ? 1 : 0), batch = x.dim(is_batch_first_ ? 0 : 1);
    const int64_t count = std::ssize(directions_), rows = steps * batch;
    const Ints lengths = c.has_input(Lengths) ? c.ints(Lengths) : Ints(batch, steps);
    require_lengths(lengths, steps);
    const int64_t size = (rows + batch) * width_;
    auto* memory = static_cast<float*>(c.scratch(count * size * sizeof(float)));
    const auto project = [&](int64_t d) {
      if (rows == 0) return;
      directions_[d].on_input.multiply(
          {x.raw(), x.dim(2), 1}, rows,
          {.y = memory + d * size, .stride = width_, .bias = directions_[d].bias.data()});
    };
    // Either each thread keeps a direction's sums in its own cache, or all threads make them.
    const bool projects_first = thread_limit() > count;
    for (int64_t d = 0; projects_first && d < count; ++d) project(d);
    parallel_for(count, rows * width_ * (hidden_ + 32) / 4, [&](int64_t begin, int64_t end) {
      for (int64_t d = begin; d < end; ++d) {
        if (!projects_first) project(d);
        run_direction(c, d, steps, lengths, memory + d * size);
      }
    });
  }

 private:
  Direction make_direction(const NodeRef& node, int64_t d) const {
    const auto known = [&](int input) -> const Tensor& { return *known_value(node.input(input)); };
    const auto weights = [&](Input input, Input scale, int64_t columns) {
      return node.input(scale) ? GateWeights(known(input), d, known(scale), known(scale + 1))
                               : GateWeights(known(input), d, {0, columns});
    };
    const bool resets_first = cell_ == Cell::GruResettingFirst;
    const std::vector<MapFunction> functions = functions_of(node);
    const int64_t each = std::ssize(functions) / known(W).dim(0);
    Direction direction{
        .on_input = weights(W, WScale, width_),
        .on_state = weights(R, RScale, resets_first ? 2 * hidden_ : width_),
        .bias = std::vector<float>(width_),
        .state_bias = std::vector<float>(width_),
        .activations = {functions.begin() + d * each, functions.begin() + (d + 1) * each},
        .is_reversed = d == 1 || node.attrs()[attr::direction] == "reverse"};
    if (resets_first) direction.on_reset_state.emplace(known(R), d, Range{2 * hidden_, width_});
    if (node.input(Bias)) {
      const float* both = known(Bias).data<float>() + 2 * d * width_;
      std::copy_n(both, width_, direction.bias.begin());
      simd::add_in_place((cell_ == Cell::Gru ? direction.state_bias : direction.bias).data(),
                         both + width_, width_);
    }
    return direction;
  }

  // `sums` has the products with the input, and then room for one more step's.
  void run_direction(const KernelContext& c, int64_t index, int64_t steps, const Ints& lengths,
                     float* sums) const {
    const Direction& d = directions_[index];
    const int64_t batch = std::ssize(lengths), count = std::ssize(directions_);
    // From one sample to the next.
    const int64_t gates_stride = is_batch_first_ ? steps * width_ : width_;
    const int64_t state_stride = is_batch_first_ ? count * hidden_ : hidden_;
    const int64_t y_stride = is_batch_first_ ? steps * state_stride : hidden_;
    const int64_t start = index * hidden_ * (is_batch_first_ ? 1 : batch);
    const auto start_state = [&](Input initial, Output last) {
      float* state = c.output(last).data<float>() + start;
      const float* given = floats_or_null(c, initial, start);
      for (int64_t at = 0; at < batch * state_stride; at += state_stride)
        given ? std::copy_n(given + at, hidden_, state + at) : std::fill_n(state + at, hidden_, 0);
      return state;
    };
    float* h = start_state(InitialH, LastH);
    float* cell = cell_ == Cell::Lstm ? start_state(InitialC, LastC) : h;
    float* spare = sums + steps * batch * width_;
    const float* peepholes = floats_or_null(c, Peepholes, index * 3 * hidden_);

    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t t = d.is_reversed ? steps - 1 - turn : turn;
      const int64_t row = is_batch_first_ ? t : t * batch;
      float* gates = sums + row * width_;
      const auto each_sample = [&](const auto& body) {
        parallel_for(batch, 4 * width_, [&](int64_t begin, int64_t end) {
          for (int64_t n = begin; n < end; ++n) {
            body(n, Sample{gates + n * gates_stride, spare + n * width_, h + n * state_stride,
                           cell + n * state_stride});
          }
        });
      };
      const Epilogue onto_gates{.y = gates, .stride = gates_stride, .residual = gates};
      const Epilogue apart{.y = spare, .stride = width_, .bias = d.state_bias.data()};
      const bool backwards = turn % 2 == 1;
      d.on_state.multiply({h, state_stride, 1}, batch, cell_ == Cell::Gru ? apart : onto_gates,
                          backwards);
      if (d.on_reset_state) {
        each_sample([&](int64_t, const Sample& s) {
          activate(d, 0, s.gates, 2 * hidden_);
          multiply_add(s.gates + hidden_, s.h, nullptr, s.spare, hidden_);
        });
        d.on_reset_state->multiply({spare, width_, 1}, batch, onto_gates.from(0, 2 * hidden_),
                                   backwards);
      }
      each_sample([&](int64_t n, const Sample& s) {
        float* y = c.output(Y).data<float>() + row * count * hidden_ + start + n * y_stride;
        if (t < lengths[n]) advance(d, s, peepholes);
        t < lengths[n] ? std::copy_n(s.h, hidden_, y) : std::fill_n(y, hidden_, 0);
      });
    }
  }

  void activate(const Direction& d, int which, float* sums, int64_t count) const {
    simd::map_in_place(clip_, sums, count);
    simd::map_in_place(d.activations[which], sums, count);
  }

  void advance(const Direction& d, const Sample& s, const float* peepholes) const {
    if (cell_ == Cell::Lstm) return advance_lstm(d, s, peepholes);
    if (cell_ != Cell::Rnn) return advance_gru(d, s);
    activate(d, 0, s.gates, hidden_);
    std::copy_n(s.gates, hidden_, s.h);
  }

  void advance_gru(const Direction& d, const Sample& s) const {
    const int64_t n = hidden_;
    float *update = s.gates, *reset = update + n, *candidate = reset + n;
    if (cell_ == Cell::Gru) {
      simd::add_in_place(s.gates, s.spare, 2 * n);
      activate(d, 0, s.gates, 2 * n);
      multiply_add(reset, s.spare + 2 * n, candidate, candidate, n);
    }
    activate(d, 1, candidate, n);
    // h = (1 - update) * candidate + update * h
    simd::normalize(update, 1, -1, candidate, nullptr, candidate, n);
    multiply_add(update, s.h, candidate, s.h, n);
  }

  void advance_lstm(const Direction& d, const Sample& s, const float* peepholes) const {
    const int64_t n = hidden_;
    float *input = s.gates, *output = input + n, *forget = output + n, *candidate = forget + n;
    const auto peep = [&](float* gate) {
      multiply_add(peepholes + (gate - s.gates), s.cell, gate, gate, n);
      activate(d, 0, gate, n);
    };
    if (peepholes) {
      peep(input);
      peep(forget);
    } else {
      activate(d, 0, s.gates, 3 * n);
    }
    if (couples_gates_) simd::normalize(input, 1, -1, nullptr, nullptr, forget, n);
    activate(d, 1, candidate, n);
    multiply_add(input, candidate, nullptr, candidate, n);
    multiply_add(forget, s.cell, candidate, s.cell, n);
    if (peepholes) peep(output);
    const simd::MapOperand state{s.cell};
    simd::map(d.activations[2], &state, s.h, n);
    multiply_add(s.h, output, nullptr, s.h, n);
  }

  Cell cell_;
  /// The second is that of all gates.
  int64_t hidden_, width_;
  bool is_batch_first_, couples_gates_;
  MapFunction clip_;
  std::vector<Direction> directions_;
};

}  // namespace

void add_lstm(Rules& rules) {
  const auto make = [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
    return RecurrentKernel(node, absorbed);
  };
  for (const OpHandle layer : {op::RNN, op::GRU, op::LSTM, op::microsoft::DynamicQuantizeLSTM})
    rules.add_maker(layer, make).only_if(has_fast_kernel);
}

}  // namespace plait::cpu
