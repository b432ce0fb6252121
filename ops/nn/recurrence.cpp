// RNN, GRU and LSTM. The products with the input are made for all steps at once; a Scan does the
// rest, and so gives the gradient too.
#include "ops/nn/recurrence.h"

#include <algorithm>
#include <cctype>

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/scan_steps.h"

namespace plait {
namespace {

enum Input { X, W, R, Bias, Lengths, InitialH, InitialC, Peepholes };

// Activations

// With the default of each parameter that it takes.
GateActivation activation_named(std::string_view name) {
  static const GateActivation known[] = {
      {op::Relu, {}},
      {op::Tanh, {}},
      {op::Sigmoid, {}},
      {op::Softsign, {}},
      {op::Softplus, {}},
      {op::Elu, {{attr::alpha, 1.0}}},
      {op::LeakyRelu, {{attr::alpha, 0.01}}},
      {op::ThresholdedRelu, {{attr::alpha, 1.0}}},
      {op::HardSigmoid, {{attr::alpha, 0.2}, {attr::beta, 0.5}}},
      {"Affine", {{attr::alpha, 1.0}, {attr::beta, 0.0}}},
      {"ScaledTanh", {{attr::alpha, 1.0}, {attr::beta, 1.0}}},
  };
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const GateActivation& activation : known) {
    if (std::ranges::equal(activation.op, name, {}, lower, lower)) return activation;
  }
  fail("there is no activation '{}'", name);
}

// Those of all directions. Each alpha and beta goes to the next activation that takes one.
std::vector<GateActivation> activations_of(const Attributes& attrs, const Strings& defaults,
                                           int directions) {
  Strings names = value_or(attrs, attr::activations);
  if (names.empty()) {
    for (int i = 0; i < directions; ++i)
      names.insert(names.end(), defaults.begin(), defaults.end());
  }
  require(names.size() >= directions * defaults.size(), "needs {} activations, got {}",
          directions * defaults.size(), names);
  std::vector<GateActivation> activations;
  for (const std::string& name : names) activations.push_back(activation_named(name));
  for (const auto& [list, parameter] :
       {std::pair(attr::activation_alpha, attr::alpha), {attr::activation_beta, attr::beta}}) {
    const Floats values = value_or(attrs, list);
    auto next = values.begin();
    for (GateActivation& activation : activations) {
      if (next == values.end()) break;
      if (activation.attrs.has(parameter)) activation.attrs.set(parameter, *next++);
    }
  }
  activations.resize(directions * defaults.size());
  return activations;
}

// Cells

// What one direction of a layer is made of. Gates lie side by side along the last axis.
struct Direction {
  const Attributes& attrs;
  std::span<const GateActivation> activations;
  Dim hidden;
  // [hidden, gates * hidden]
  Value recurrent_weights;
  // These two may be absent.
  Value recurrent_bias;
  Value peepholes;
  Value (*prepare)(Builder&, const Value&);

  Value gates(Builder& b, const Value& all, int first, int count = 1) const {
    return slice_axis(b, all, -1, hidden * first, hidden * (first + count));
  }
  Value activate(Builder& b, int which, const Value& x) const {
    const bool clips = attrs.has(attr::clip);
    return activations[which](b, clips ? b.clip(x, -attrs[attr::clip], attrs[attr::clip]) : x);
  }
};

// Replaces the states, given the step's products with the input [batch, gates * hidden].
using CellRule = std::function<void(Builder& body, Values& states, const Value& from_input)>;

CellRule rnn_cell(Builder&, const Direction& d) {
  return [&d](Builder& b, Values& states, const Value& from_input) {
    states[0] = d.activate(b, 0, from_input + b.matmul(states[0], d.recurrent_weights));
  };
}

// The gates are update, reset and candidate.
CellRule gru_cell(Builder& outer, const Direction& d) {
  const Value gate_weights = d.gates(outer, d.recurrent_weights, 0, 2);
  const Value candidate_weights = d.gates(outer, d.recurrent_weights, 2);
  return [=, &d](Builder& b, Values& states, const Value& from_input) {
    const Value h = states[0];
    const bool linear_first = d.attrs[attr::linear_before_reset];
    Value from_state = b.matmul(h, linear_first ? d.recurrent_weights : gate_weights);
    if (d.recurrent_bias) from_state = from_state + d.recurrent_bias;
    const auto gate = [&](int i) {
      return d.activate(b, 0, d.gates(b, from_input, i) + d.gates(b, from_state, i));
    };
    const Value update = gate(0);
    const Value reset = gate(1);
    const Value recalled =
        linear_first ? reset * d.gates(b, from_state, 2) : b.matmul(reset * h, candidate_weights);
    const Value candidate = d.activate(b, 1, d.gates(b, from_input, 2) + recalled);
    states[0] = (1 - update) * candidate + update * h;
  };
}

// The gates are input, output, forget and candidate.
CellRule lstm_cell(Builder&, const Direction& d) {
  return [&d](Builder& b, Values& states, const Value& from_input) {
    const Value sums = from_input + b.matmul(d.prepare(b, states[0]), d.recurrent_weights);
    const auto gate = [&](int i, const Value& cell) {
      const Value sum = d.gates(b, sums, i);
      return d.activate(b, 0, d.peepholes ? sum + d.gates(b, d.peepholes, i) * cell : sum);
    };
    const Value input = gate(0, states[1]);
    const Value forget = d.attrs[attr::input_forget] ? 1 - input : gate(2, states[1]);
    const Value cell = forget * states[1] + input * d.activate(b, 1, d.gates(b, sums, 3));
    const Value output = gate(1, cell);
    states = {output * d.activations[2](b, cell), cell};
  };
}

// Layers

struct Layer {
  int gates;
  int states;
  Strings activations;
  CellRule (*cell)(Builder&, const Direction&);
  Value (*prepare)(Builder&, const Value&) = [](Builder&, const Value& x) { return x; };
};

Layer layer_of(OpHandle name) {
  if (name == op::RNN)
    return {.gates = 1, .states = 1, .activations = {op::Tanh}, .cell = rnn_cell};
  if (name == op::GRU)
    return {.gates = 3, .states = 1, .activations = {op::Sigmoid, op::Tanh}, .cell = gru_cell};
  return {
      .gates = 4, .states = 2, .activations = {op::Sigmoid, op::Tanh, op::Tanh}, .cell = lstm_cell};
}

int direction_count(const Attributes& attrs) {
  choice(attrs, attr::direction, {"forward", "reverse", "bidirectional"});
  return attrs[attr::direction] == "bidirectional" ? 2 : 1;
}

bool is_batch_first(const Attributes& attrs) {
  const int64_t layout = value_or(attrs, attr::layout);
  require(layout == 0 || layout == 1, "layout must be 0 or 1, got {}", layout);
  return layout == 1;
}

void layer_shape(const Layer& layer, ShapeContext& c, bool is_transposed = false) {
  const Attributes& attrs = c.attrs();
  const int directions = direction_count(attrs);
  activations_of(attrs, layer.activations, directions);
  require(!attrs.has(attr::clip) || attrs[attr::clip] > 0, "clip must be positive");
  const bool batch_first = is_batch_first(attrs);
  const Dims& x = shape_of_rank(c, X, "x", 3);
  const Dim steps = x[batch_first ? 1 : 0];
  const Dim batch = x[batch_first ? 0 : 1];
  const Dim hidden = shape_of_rank(c, R, "r", 3)[is_transposed ? 1 : 2];
  if (attrs.has(attr::hidden_size)) {
    require(may_equal(hidden, attrs[attr::hidden_size]), "hidden_size {} does not match r {}",
            attrs[attr::hidden_size], c.shape(R));
  }
  const Dims state =
      batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  const auto weights = [&](const Dim& depth) {
    const Dim columns = hidden * layer.gates;
    return is_transposed ? Dims{directions, depth, columns} : Dims{directions, columns, depth};
  };
  require_shape(c, W, "w", weights(x[2]));
  require_shape(c, R, "r", weights(hidden));
  require_shape(c, Bias, "bias", {directions, hidden * (2 * layer.gates)});
  require_shape(c, Lengths, "lengths", {batch});
  require_shape(c, InitialH, "initial_h", state);
  require_shape(c, InitialC, "initial_c", state);
  require_shape(c, Peepholes, "peepholes", {directions, hidden * 3});
  if (c.has_input(Lengths) && c.knows_value(Lengths)) require_lengths(c.ints(Lengths), steps);
  Dims y = state;
  y.insert(y.begin() + (batch_first ? 1 : 0), steps);
  c.set_shape(0, y);
  c.set_shape(1, state);
  c.set_shape(2, state);
}

// Runs one direction over x [steps, batch, features], and gives y and then the last states. Past
// the end of a sample its states stand still and y is 0, so a reverse pass starts at that end.
Values run_direction(const Layer& layer, Builder& b, const OpCall& c, const Value& x,
                     const Value& within_length, int index) {
  const auto mine = [&](int input, int64_t axis = 0) {
    return c.input(input) ? pick(b, widen(b, c.input(input)), axis, index) : Value();
  };
  const size_t count = layer.activations.size();
  const auto activations = activations_of(c.attrs, layer.activations, direction_count(c.attrs));
  Direction d{.attrs = c.attrs,
              .activations = std::span(activations).subspan(index * count, count),
              .hidden = c.input(R).dim(2),
              .recurrent_weights = b.transpose(mine(R)),
              .peepholes = mine(Peepholes),
              .prepare = layer.prepare};

  Value from_input = b.matmul(x, b.transpose(mine(W)));
  if (const Value both = mine(Bias)) {
    const Value input_bias = d.gates(b, both, 0, layer.gates);
    const Value recurrent_bias = d.gates(b, both, layer.gates, layer.gates);
    // The two biases simply add, unless a reset gate comes between them.
    const bool apart = c.attrs.has(attr::linear_before_reset) && c.attrs[attr::linear_before_reset];
    from_input = from_input + (apart ? input_bias : input_bias + recurrent_bias);
    if (apart) d.recurrent_bias = recurrent_bias;
  }

  Values states;
  for (int i = 0; i < layer.states; ++i) {
    const Value given = mine(InitialH + i, is_batch_first(c.attrs) ? 1 : 0);
    const Dims shape{x.dim(1), d.hidden};
    states.push_back(given ? reshape_to(b, given, shape) : filled(b, shape, 0, x.dtype()));
  }
  const CellRule cell = layer.cell(b, d);
  const auto step = [&](Builder& body, Values& current, const Values& slices) {
    const Values before = current;
    cell(body, current, slices[0]);
    const Value active = slices[1];
    if (!active) return current[0];
    const Value y = body.where(active, current[0], 0);
    for (int i = 0; i < layer.states; ++i) current[i] = body.where(active, current[i], before[i]);
    return y;
  };
  const bool backwards = index == 1 || c.attrs[attr::direction] == "reverse";
  const Value y = scan_steps(b, states, {from_input, within_length}, backwards, step);
  states.insert(states.begin(), y);
  return states;
}

Results decompose_layer(const Layer& layer, Builder& b, const OpCall& c) {
  const bool batch_first = is_batch_first(c.attrs);
  Value x = layer.prepare(b, widen(b, c.input(X)));
  if (batch_first) x = swap_axes(b, x, 0, 1);
  Value within_length;
  if (c.input(Lengths)) {
    const Value given = as_type(b, c.input(Lengths), DType::Int64);
    const Value lengths = b.op(op::CheckedLengths, {given, x});
    within_length =
        b.less(b.unsqueeze(positions(b, x.dim(0)), {1, 2}), reshape_to(b, lengths, {x.dim(1), 1}));
  }
  std::vector<Values> directions;
  for (int i = 0; i < direction_count(c.attrs); ++i) {
    directions.push_back(run_direction(layer, b, c, x, within_length, i));
  }

  Results results;
  for (int output = 0; output <= layer.states; ++output) {
    // The axis of directions comes just before the last, or before the batch if that is there.
    const int64_t axis = batch_first ? -2 : -3;
    Values parts;
    for (const Values& direction : directions)
      parts.push_back(b.unsqueeze(direction[output], {axis}));
    Value joined = parts.size() == 1 ? parts[0] : b.concat(parts, axis);
    if (batch_first && output == 0) joined = swap_axes(b, joined, 0, 1);
    results.push_back(as_type(b, joined, c.input(X).dtype()));
  }
  return results;
}

// Lengths that are fed are known only to a kernel.
void checked_lengths_kernel(KernelContext& c) {
  require_lengths(c.ints(0), c.input(1).dim(0));
  copy_elements(c.input(0), c.output());
}

void checked_lengths_shape(ShapeContext& c) {
  same_shape(c);
  require(c.rank(1) > 0, "the sequence needs an axis of steps");
}

void define_layer(OpRegistry& r, OpHandle name) {
  const Layer layer = layer_of(name);
  r.define(name)
      .shape([layer](ShapeContext& c) { layer_shape(layer, c); })
      .decompose([layer](Builder& b, const OpCall& c) { return decompose_layer(layer, b, c); });
}

}  // namespace

void require_lengths(const Ints& lengths, const Dim& steps) {
  for (const int64_t length : lengths) {
    require(length >= 0 && !provably_less(steps, length),
            "sequence_lens holds a length of {}, which is outside [0, {}], the number of steps",
            length, steps);
  }
}

Value GateActivation::operator()(Builder& b, const Value& x) const {
  if (op == "Affine") return x * attrs[attr::alpha] + attrs[attr::beta];
  if (op == "ScaledTanh") return b.tanh(x * attrs[attr::beta]) * attrs[attr::alpha];
  return b.op(op, {x}, attrs);
}

std::vector<GateActivation> gate_activations(OpHandle layer, const Attributes& attrs) {
  return activations_of(attrs, layer_of(layer).activations, direction_count(attrs));
}

void transposed_lstm_shape(ShapeContext& c) {
  layer_shape(layer_of(op::LSTM), c, true);
}

Results decompose_lstm(Builder& b, const OpCall& c, Value (*prepare)(Builder&, const Value&)) {
  Layer layer = layer_of(op::LSTM);
  layer.prepare = prepare;
  return decompose_layer(layer, b, c);
}

void register_recurrence(OpRegistry& r) {
  r.define(op::CheckedLengths)
      .shape(checked_lengths_shape)
      .kernel(checked_lengths_kernel)
      .decompose([](Builder& b, const OpCall& c) -> Results { return b.identity(c.input(0)); })
      .no_gradient("it gives only integers")
      .shape_only(1);
  for (const OpHandle name : {op::RNN, op::GRU, op::LSTM}) define_layer(r, name);
}

}  // namespace plait
