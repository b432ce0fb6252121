// BatchNormalization in training mode, and its gradient, with the channels last. Only the sums over
// the batch are kernels. The rest is element-wise, and so fuses with the activation and residual.
#pragma GCC optimize("O3")

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "builder/scope.h"
#include "ops/nn/formulas.h"
#include "patterns/fusion/channels_last.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/columns.h"

namespace plait::cpu {
namespace {

// Two numbers for each channel, over some rows.
struct Totals {
  double *first, *second;
  int64_t rows;
};

// Calls add(strip, offset, two rows of zeros to sum in) for blocks that stay in the cache, and
// are short enough for sums in floats. merge(totals, two rows, their count of rows) joins blocks,
// and then threads.
template <class Add, class Merge>
Totals over_blocks(KernelContext& c, const Add& add, const Merge& merge) {
  constexpr int64_t kRowsAtOnce = 64, kFewestElements = 16 << 10;
  const int64_t channels = c.input(0).dim(-1), size = c.input(0).size();
  const int64_t rows = channels > 0 ? size / channels : 0;
  const int shares =
      static_cast<int>(std::clamp<int64_t>(size / kFewestElements, 1, thread_limit()));
  const int64_t stride = 3 * channels + 8;  // in doubles: totals, floats, and a cache line
  auto* memory = static_cast<double*>(c.scratch(shares * stride * sizeof(double)));
  const auto totals_of = [&](int share) {
    return Totals{memory + share * stride, memory + share * stride + channels,
                  rows * (share + 1) / shares - rows * share / shares};
  };
  parallel_tasks(shares, [&](int share) {
    const int64_t first = rows * share / shares;
    Totals totals = totals_of(share);
    auto* sums = reinterpret_cast<float*>(totals.second + channels);
    std::fill_n(totals.first, 2 * channels, 0.0);
    for (const int64_t own = std::exchange(totals.rows, 0); totals.rows < own;) {
      const simd::Strip strip{std::min(kRowsAtOnce, own - totals.rows), channels, channels};
      std::fill_n(sums, 2 * channels, 0.0f);
      add(strip, (first + totals.rows) * channels, sums, sums + channels);
      merge(totals, sums, sums + channels, strip.rows);
      totals.rows += strip.rows;
    }
  });
  Totals totals = totals_of(0);
  for (int share = 1; share < shares; ++share) {
    const Totals other = totals_of(share);
    merge(totals, other.first, other.second, other.rows);
    totals.rows += other.rows;
  }
  return totals;
}

// Each block gives its mean and its squares around that, which are merged by Chan's formula.
void moments_kernel(KernelContext& c) {
  const float* x = c.input(0).data<float>();
  const int64_t channels = c.input(0).dim(-1);
  const Totals totals = over_blocks(
      c,
      [&](const simd::Strip& strip, int64_t at, float* means, float* squares) {
        simd::add_column_sums(strip, x + at, means);
        for (int64_t i = 0; i < channels; ++i) means[i] /= static_cast<float>(strip.rows);
        simd::add_column_dots(strip, x + at, means, x + at, means, squares);
      },
      [&](const Totals& to, const auto* means, const auto* squares, int64_t rows) {
        const double share = rows / static_cast<double>(std::max<int64_t>(to.rows + rows, 1));
        const double weight = share * static_cast<double>(to.rows);
        for (int64_t i = 0; i < channels; ++i) {
          const double gap = means[i] - to.first[i];
          to.first[i] += gap * share;
          to.second[i] += squares[i] + gap * gap * weight;
        }
      });
  for (int64_t i = 0; i < channels; ++i) {
    c.output(0).data<float>()[i] = totals.rows > 0 ? static_cast<float>(totals.first[i]) : NAN;
    c.output(1).data<float>()[i] = static_cast<float>(totals.second[i] / totals.rows);
  }
}

// The sums of dy, and of dy * (x - mean).
void sums_kernel(KernelContext& c) {
  const float *dy = c.input(0).data<float>(), *x = c.input(1).data<float>();
  const float* means = c.input(2).data<float>();
  const int64_t channels = c.input(0).dim(-1);
  const Totals totals = over_blocks(
      c,
      [&](const simd::Strip& strip, int64_t at, float* sums, float* dots) {
        simd::add_column_dots(strip, dy + at, /*zeros*/ sums, x + at, means, dots);
        simd::add_column_sums(strip, dy + at, sums);
      },
      [&](const Totals& to, const auto* sums, const auto* dots, int64_t) {
        for (int64_t i = 0; i < channels; ++i) {
          to.first[i] += sums[i];
          to.second[i] += dots[i];
        }
      });
  std::copy_n(totals.first, channels, c.output(0).data<float>());
  std::copy_n(totals.second, channels, c.output(1).data<float>());
}

void two_for_each_channel(ShapeContext& c) {
  for (const int output : {0, 1}) c.set_shape(output, {c.shape(0).back()});
}

// The forward and the backward pass both ask for these, and the equal nodes become one.
struct Statistics {
  Statistics(Builder& b, const Value& images, const Attributes& attrs) {
    static const Op op = Op(op::cpu::ChannelMoments).shape(two_for_each_channel);
    x = to_channels_last(b, images);
    const Results moments = Scope::of(b).add(op, {x}, {});
    mean = moments[0];
    variance = moments[1];
    inverse_deviation = b.reciprocal(b.sqrt(variance + attrs[attr::epsilon]));
  }

  Value x, mean, variance, inverse_deviation;
};

bool has_float_channels(const NodeRef& node) {
  return all_ranked_floats(node) && node.input(0).rank() >= 2;
}

Replacement lower_forward(Rewriter& b, const NodeRef& node) {
  enum { X, Scale, Bias, Mean, Variance };
  if (!node.attrs()[attr::training_mode] || !has_float_channels(node)) return std::nullopt;
  const Statistics s(b, node.input(X), node.attrs());
  const Value y = (s.x - s.mean) * (node.input(Scale) * s.inverse_deviation) + node.input(Bias);
  const double momentum = node.attrs()[attr::momentum];
  Results results{to_channels_first(b, y), node.input(Mean) * momentum + s.mean * (1 - momentum),
                  node.input(Variance) * momentum + s.variance * (1 - momentum)};
  results.resize(node.output_count());
  return results;
}

// With n the normalised x: dx = (dy - mean(dy) - n * mean(dy * n)) * scale / deviation.
Replacement lower_backward(Rewriter& b, const NodeRef& node) {
  static const Op op = Op(op::cpu::ChannelSums).shape(two_for_each_channel);
  if (!has_float_channels(node)) return std::nullopt;
  const Statistics s(b, node.input(1), node.attrs());
  const Value dy = to_channels_last(b, node.input(0));
  const Results sums = Scope::of(b).add(op, {dy, s.x, s.mean}, {});
  const Dim rows = product(Dims(s.x.shape().begin(), s.x.shape().end() - 1));
  const Value count = size_as(b, rows, DType::Float32);
  // No rows have no deviation, and yet a gradient of zero.
  const Value dscale = b.where(b.equal(count, 0), 0, sums[1] * s.inverse_deviation);
  const Value along_x = dscale * s.inverse_deviation / count;
  // Written as x - mean, it would be shared with the forward pass, and so be stored.
  const Value dx =
      ((s.mean - s.x) * along_x + dy - sums[0] / count) * (node.input(2) * s.inverse_deviation);
  return Results{to_channels_first(b, dx), dscale, sums[0]};
}

}  // namespace

void add_batch_norm(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(),
                           {op::BatchNormalization, op::BatchNormalizationGrad});
  rules.fusions.push_back({"channels-last", {op::BatchNormalization}, lower_forward});
  rules.fusions.push_back({"channels-last", {op::BatchNormalizationGrad}, lower_backward});
  rules.add(op::cpu::ChannelMoments, moments_kernel);
  rules.add(op::cpu::ChannelSums, sums_kernel);
}

}  // namespace plait::cpu
