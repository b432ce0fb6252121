// The connectionist temporal classification loss (Graves et al., 2006).
//
// A target of L labels has 2L + 1 states: its labels, with blanks between and around them. In each
// step a path stays in its state, moves to the next, or skips the blank between two labels that
// differ. The likelihood sums over all paths that end in one of the last two states.
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "ops/nn/ctc.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/losses.h"
#include "ops/nn/scan_steps.h"

namespace plait {
namespace {

enum Input { LogProbabilities, Targets, InputLengths, TargetLengths };

void loss_shape(ShapeContext& c) {
  const bool reduces = start_loss_shape(c);
  const Dim batch = ctc_loss_input_shape(c)[1];
  if (!reduces) c.set_shape(0, {batch});
}

// The paths of one sample. All probabilities are logarithms.
template <class T>
class Lattice {
 public:
  Lattice(const KernelContext& c, const Ints& targets, int64_t sample, int64_t steps,
          int64_t labels)
      : steps_(steps) {
    const Tensor& x = c.input(LogProbabilities);
    const int64_t classes = x.dim(2), room = c.input(Targets).dim(1);
    require_length(steps, x.dim(0), "an input length");
    require_length(labels, room, "a target length");
    stride_ = x.dim(1) * classes;
    x_ = x.data<T>();
    columns_.assign(2 * labels + 1, sample * classes + c.attrs()[attr::blank]);
    for (int64_t i = 0; i < labels; ++i) {
      const int64_t label = targets[sample * room + i];
      require(label >= 0 && label < classes, "the target {} is not one of the {} classes", label,
              classes);
      columns_[2 * i + 1] = sample * classes + label;
    }
    run_forwards();
  }

  double likelihood() const {
    const double* last = &reached_[steps_ * states()];
    return states() == 1 ? last[0] : log_add(last[states() - 1], last[states() - 2]);
  }

  /// Adds to an array like the input the share of the likelihood that passes through each element.
  void add_occupancy(T* occupancy) const {
    const double total = likelihood();
    if (total == kLogZero) return;
    // How likely a path is to finish, from each state after step t.
    Floats finishing(states(), kLogZero);
    std::fill_n(finishing.rbegin(), std::min<int64_t>(states(), 2), 0.0);
    for (int64_t t = steps_ - 1; t >= 0; --t) {
      const double* after = &reached_[(t + 1) * states()];
      for (int64_t s = 0; s < states(); ++s) {
        occupancy[at(t, s)] += static_cast<T>(std::exp(after[s] + finishing[s] - total));
        finishing[s] += x_[at(t, s)];
      }
      for (int64_t s = 0; s + 1 < states(); ++s) {
        finishing[s] = log_add(finishing[s], finishing[s + 1]);
        if (may_skip_to(s + 2)) finishing[s] = log_add(finishing[s], finishing[s + 2]);
      }
    }
  }

 private:
  int64_t states() const { return std::ssize(columns_); }
  int64_t at(int64_t step, int64_t state) const { return step * stride_ + columns_[state]; }
  bool may_skip_to(int64_t s) const {
    return s >= 2 && s < states() && columns_[s] != columns_[s - 2];
  }

  void run_forwards() {
    reached_.assign(product(Shape{steps_ + 1, states()}), kLogZero);
    reached_[0] = 0;
    for (int64_t t = 0; t < steps_; ++t) {
      const double* before = &reached_[t * states()];
      double* after = &reached_[(t + 1) * states()];
      for (int64_t s = 0; s < states(); ++s) {
        double entering = s > 0 ? log_add(before[s], before[s - 1]) : before[s];
        if (may_skip_to(s)) entering = log_add(entering, before[s - 2]);
        after[s] = entering + x_[at(t, s)];
      }
    }
  }

  int64_t steps_;
  int64_t stride_;
  const T* x_;
  /// Where each state's class is, within one step of the input.
  Ints columns_;
  /// How likely each state is after each number of steps. It is one block, so that the limit on
  /// memory sees its whole size.
  Floats reached_;
};

template <class T>
void for_each_lattice(const KernelContext& c, Callback<int64_t, const Lattice<T>&> use) {
  const Ints targets = c.ints(Targets);
  const Ints steps = c.ints(InputLengths), labels = c.ints(TargetLengths);
  const int64_t cost = 100 * c.input(LogProbabilities).dim(0) * (c.input(Targets).dim(1) + 1);
  parallel_for(std::ssize(steps), cost, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) use(n, Lattice<T>(c, targets, n, steps[n], labels[n]));
  });
}

void likelihood_kernel(KernelContext& c) {
  dispatch_float(c.output().dtype(), [&]<class T>() {
    for_each_lattice<T>(c, [&](int64_t sample, const Lattice<T>& lattice) {
      c.output().data<T>()[sample] = static_cast<T>(lattice.likelihood());
    });
  });
}

void occupancy_kernel(KernelContext& c) {
  dispatch_float(c.output().dtype(), [&]<class T>() {
    T* occupancy = c.output().data<T>();
    std::fill_n(occupancy, c.output().size(), T{0});
    for_each_lattice<T>(
        c, [&](int64_t, const Lattice<T>& lattice) { lattice.add_occupancy(occupancy); });
  });
}

// The lattices in standard ops, for saved files and for higher derivatives

// Stands for the logarithm of 0, whose gradients would be NaN.
constexpr double kImpossible = -1e30;

// Moves the columns of a matrix to the right.
Value shifted(Builder& b, const Value& x, int64_t count, const Operand& fill) {
  const Value padded = b.pad(x, {0, count, 0, 0}, fill);
  return reshape_to(b, slice_axis(b, padded, 1, 0, x.dim(1)), x.shape());
}

Value log_sum(Builder& b, const Value& terms, int64_t axis) {
  return b.reduce_log_sum_exp(terms, {axis}, {.keepdims = false});
}

Results decompose_likelihood(Builder& b, const OpCall& c) {
  const auto column = [&](Input i) {
    return b.unsqueeze(as_type(b, c.input(i), DType::Int64), {1});
  };
  const Value x = b.max({as_type(b, c.input(LogProbabilities), DType::Float64), kImpossible});
  const Value targets = as_type(b, c.input(Targets), DType::Int64);
  const int64_t blank = c.attrs[attr::blank];
  const Dims lattice{x.dim(1), 2 * targets.dim(1) + 1};

  const Value state = positions(b, lattice[1]);
  const Value last_state = column(TargetLengths) * 2;
  const Value is_label = b.logical_and(b.equal(b.mod(state, 2), 1), b.less(state, last_state));
  const Value labels = b.gather(b.pad(targets, {0, 0, 0, 1}), state / 2, {.axis = 1});
  const Value classes = reshape_to(b, b.where(is_label, labels, blank), lattice);
  const Value cannot_skip = b.equal(classes, shifted(b, classes, 2, blank));
  const Value emitted =
      b.gather_elements(x, b.expand(classes, {x.dim(0), lattice[0], lattice[1]}), {.axis = 2});
  const Value running = b.less(b.unsqueeze(positions(b, x.dim(0)), {1, 2}), column(InputLengths));

  const Value start = b.where(b.equal(state, 0), scalar(b, 0, DType::Float64), kImpossible);
  Values reached{b.expand(start, lattice)};
  scan_steps(b, reached, {emitted, running}, false,
             [&](Builder& body, Values& states, const Values& slices) {
               const Value before = states[0];
               const Value skipping = shifted(body, before, 2, kImpossible);
               Values ways{before, shifted(body, before, 1, kImpossible),
                           body.where(cannot_skip, kImpossible, skipping)};
               for (Value& way : ways) way = body.unsqueeze(way, {0});
               const Value after = log_sum(body, body.concat(ways, 0), 0) + slices[0];
               states[0] = reshape_to(body, body.where(slices[1], after, before), before.shape());
               return states[0];
             });

  const Value is_final = b.logical_or(b.equal(state, last_state), b.equal(state, last_state - 1));
  const Value total = log_sum(b, b.where(is_final, reached[0], kImpossible), 1);
  return as_type(b, b.where(b.less(total, kImpossible / 2), kLogZero, total),
                 c.input(LogProbabilities).dtype());
}

// The occupancy is the gradient of the sum of the log-likelihoods.
Results decompose_occupancy(Builder& b, const OpCall& c) {
  const Value x = c.input(LogProbabilities);
  Builder function = b.subgraph("likelihood");
  OpCall call = c;
  call.inputs[LogProbabilities] = function.input("", x.type());
  function.output("", decompose_likelihood(function, call));
  return b.op(op::VectorJacobianProduct, {x, filled(b, {x.dim(1)}, 1, x.dtype())},
              {{attr::function, function}, {attr::arguments, 1}, {attr::wrt, Ints{0}}});
}

void likelihood_gradient(Builder& b, GradContext& g) {
  const Value occupancy = b.op(op::CTCOccupancy, g.node().inputs(), g.attrs());
  g.set(LogProbabilities, occupancy * b.unsqueeze(g.output_grad(), {1}));
}

Results decompose_loss(Builder& b, const OpCall& c) {
  Values inputs = c.inputs;
  inputs[LogProbabilities] = widen(b, inputs[LogProbabilities]);
  const Value likelihood = b.op(op::CTCLikelihood, inputs, {{attr::blank, c.attrs[attr::blank]}});
  const Value loss = reduce_ctc_losses(b, -likelihood, c.input(TargetLengths),
                                       c.attrs[attr::reduction], c.attrs[attr::zero_infinity]);
  return as_type(b, loss, c.input(LogProbabilities).dtype());
}

}  // namespace

const Dims& ctc_input_shape(const ShapeContext& c) {
  const Dims& shape = shape_of_rank(c, 0, "log_probabilities", 3);
  const int64_t blank = c.attrs()[attr::blank];
  require(blank >= 0 && !provably_le(shape[2], blank), "blank {} is not one of the {} classes",
          blank, shape[2]);
  return shape;
}

const Dims& ctc_loss_input_shape(const ShapeContext& c) {
  const Dims& shape = ctc_input_shape(c);
  require_shape(c, Targets, "targets", {shape[1], Dim::unknown()});
  require_shape(c, InputLengths, "input_lengths", {shape[1]});
  require_shape(c, TargetLengths, "target_lengths", {shape[1]});
  return shape;
}

void require_length(int64_t length, int64_t limit, std::string_view name) {
  require(length >= 0 && length <= limit, "{} needs to be from 0 to {}, got {}", name, limit,
          length);
}

Value reduce_ctc_losses(Builder& b, Value losses, const Value& target_lengths,
                        const std::string& reduction, bool zero_infinity) {
  if (zero_infinity) losses = b.where(b.is_inf(losses), 0, losses);
  if (reduction == "mean") losses = losses / b.max({b.cast(target_lengths, losses.dtype()), 1});
  return b.identity_loss(losses, {.reduction = reduction});
}

void register_ctc_loss(OpRegistry& r) {
  r.define(op::CTCLoss).shape(loss_shape).decompose(decompose_loss);
  r.define(op::CTCLikelihood)
      .with(Trait::Widened)
      .shape([](ShapeContext& c) { c.set_shape(0, {ctc_loss_input_shape(c)[1]}); })
      .kernel(likelihood_kernel)
      .decompose(decompose_likelihood)
      .gradient(likelihood_gradient);
  r.define(op::CTCOccupancy)
      .with(Trait::Widened)
      .shape([](ShapeContext& c) { c.set_shape(0, ctc_loss_input_shape(c)); })
      .kernel(occupancy_kernel)
      .decompose(decompose_occupancy);
}

}  // namespace plait
