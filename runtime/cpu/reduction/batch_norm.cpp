// BatchNormalization in training mode, and its gradient: all passes over a few channels at a time,
// while the cache has them.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/columns.h"

namespace plait::cpu {
namespace {

constexpr int64_t kColumns = 256;
using Columns = std::array<float, kColumns>;

// Neighbouring channels of [images, channels, plane] as strips of up to kColumns columns: several
// small planes side by side, or one large plane in pieces. A Columns holds either a number for each
// of these channels, or one for each column.
class ChannelGroup {
 public:
  ChannelGroup(const Tensor& x, int64_t first, int64_t count)
      : first(first),
        count(count),
        images_(x.dim(0)),
        image_size_(x.size() / images_),
        plane_(image_size_ / x.dim(1)),
        span_(std::min(plane_, kColumns)) {}

  /// How many elements a channel has.
  float size() const { return static_cast<float>(images_ * plane_); }

  Columns sums(const float* a) const {
    return totals([&](const simd::Strip& strip, int64_t at, float* sums) {
      simd::add_column_sums(strip, a + at, sums);
    });
  }

  Columns dots(const float* a, const Columns& a_centres, const float* b,
               const Columns& b_centres) const {
    const Columns left = spread(a_centres), right = spread(b_centres);
    return totals([&](const simd::Strip& strip, int64_t at, float* sums) {
      simd::add_column_dots(strip, a + at, left.data(), b + at, right.data(), sums);
    });
  }

  struct Map {
    Columns centres, factors, shifts, other_factors;
  };

  /// See simd::map_columns.
  void apply(const Map& map, const float* x, const float* other, float* y) const {
    const Map wide{spread(map.centres), spread(map.factors), spread(map.shifts),
                   spread(map.other_factors)};
    const simd::ColumnMap columns{wide.centres.data(), wide.factors.data(), wide.shifts.data(),
                                  wide.other_factors.data()};
    for_each_strip([&](const simd::Strip& strip, int64_t at) {
      simd::map_columns(strip, columns, x + at, other ? other + at : nullptr, y + at);
    });
  }

  const int64_t first, count;

 private:
  template <class Visit>
  void for_each_strip(const Visit& visit) const {
    const int64_t start = first * plane_;
    if (plane_ <= kColumns) return visit({images_, image_size_, count * plane_}, start);
    const int64_t rows = plane_ / kColumns, rest = plane_ % kColumns;
    for (int64_t image = 0; image < images_; ++image)
      visit({rows, kColumns, kColumns}, start + image * image_size_);
    if (rest > 0) visit({images_, image_size_, rest}, start + rows * kColumns);
  }

  // Floats add up only a few rows at a time, so that a long sum stays accurate.
  template <class Add>
  Columns totals(const Add& add) const {
    constexpr int64_t kRowsAtOnce = 128;
    std::array<double, kColumns> exact{};
    Columns sums{};
    int64_t rows_in_sums = 0;
    const auto flush = [&] {
      for (int64_t i = 0; i < count; ++i)
        exact[i] += std::reduce(&sums[i * span_], &sums[i * span_] + span_, 0.0);
      sums = {};
      rows_in_sums = 0;
    };
    for_each_strip([&](const simd::Strip& strip, int64_t at) {
      for (int64_t row = 0; row < strip.rows; row += kRowsAtOnce) {
        const int64_t rows = std::min(kRowsAtOnce, strip.rows - row);
        if (rows_in_sums >= kRowsAtOnce) flush();
        add({rows, strip.stride, strip.columns}, at + row * strip.stride, sums.data());
        rows_in_sums += rows;
      }
    });
    flush();
    std::copy_n(exact.begin(), count, sums.begin());
    return sums;
  }

  Columns spread(const Columns& per_channel) const {
    Columns columns;
    for (int64_t i = 0; i < count; ++i) std::fill_n(&columns[i * span_], span_, per_channel[i]);
    return columns;
  }

  const int64_t images_, image_size_, plane_;
  /// The columns of one channel.
  const int64_t span_;
};

template <class Visit>
void for_each_group(const Tensor& x, const Visit& visit) {
  const int64_t channels = x.dim(1), plane = x.size() / x.dim(0) / channels;
  const int64_t at_once = std::max<int64_t>(kColumns / plane, 1);
  parallel_for(channels, 2 * x.size() / channels, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += at_once)
      visit(ChannelGroup(x, first, std::min(at_once, end - first)));
  });
}

struct Moments {
  Moments(const ChannelGroup& group, const float* x) : means(group.sums(x)) {
    for (int64_t i = 0; i < group.count; ++i) means[i] /= group.size();
    variances = group.dots(x, means, x, means);
    for (int64_t i = 0; i < group.count; ++i) variances[i] /= group.size();
  }
  Columns means, variances;
};

// The statistics of no elements are NaN, and their sums 0.
bool fills_if_empty(KernelContext& c, float value) {
  if (c.output().size() > 0) return false;
  for (int i = 1; i < c.output_count(); ++i)
    std::fill_n(c.output(i).data<float>(), c.output(i).size(), value);
  return true;
}

void batch_norm_kernel(KernelContext& c) {
  enum { X, Scale, Bias, Mean, Variance };
  if (fills_if_empty(c, NAN)) return;
  const auto epsilon = static_cast<float>(c.attrs()[attr::epsilon]);
  const double momentum = c.attrs()[attr::momentum];
  const float* x = c.input(X).data<float>();
  for_each_group(c.input(X), [&](const ChannelGroup& group) {
    const Moments moments(group, x);
    ChannelGroup::Map map{.centres = moments.means};
    for (int64_t i = 0; i < group.count; ++i) {
      map.factors[i] =
          c.input(Scale).data<float>()[group.first + i] / std::sqrt(moments.variances[i] + epsilon);
      map.shifts[i] = c.input(Bias).data<float>()[group.first + i];
    }
    group.apply(map, x, nullptr, c.output().data<float>());
    for (int output = 1; output < c.output_count(); ++output) {
      const float* running = c.input(output == 1 ? Mean : Variance).data<float>() + group.first;
      const Columns& of_batch = output == 1 ? moments.means : moments.variances;
      float* updated = c.output(output).data<float>() + group.first;
      for (int64_t i = 0; i < group.count; ++i)
        updated[i] = static_cast<float>(running[i] * momentum + of_batch[i] * (1 - momentum));
    }
  });
}

// With n the normalised x: dx = (dy - mean(dy) - n * mean(dy * n)) * scale / deviation.
void batch_norm_grad_kernel(KernelContext& c) {
  if (fills_if_empty(c, 0)) return;
  const auto epsilon = static_cast<float>(c.attrs()[attr::epsilon]);
  const float *dy = c.input(0).data<float>(), *x = c.input(1).data<float>();
  const float* scale = c.input(2).data<float>();
  float *dscale = c.output(1).data<float>(), *dbias = c.output(2).data<float>();
  for_each_group(c.input(1), [&](const ChannelGroup& group) {
    const Moments moments(group, x);
    const Columns sums = group.sums(dy), dots = group.dots(dy, {}, x, moments.means);
    ChannelGroup::Map map{.centres = moments.means};
    for (int64_t i = 0; i < group.count; ++i) {
      const int64_t channel = group.first + i;
      const float inverse_deviation = 1 / std::sqrt(moments.variances[i] + epsilon);
      const float factor = map.other_factors[i] = scale[channel] * inverse_deviation;
      dscale[channel] = dots[i] * inverse_deviation;
      dbias[channel] = sums[i];
      map.factors[i] = -factor * inverse_deviation * dscale[channel] / group.size();
      map.shifts[i] = -factor * sums[i] / group.size();
    }
    group.apply(map, x, dy, c.output().data<float>());
  });
}

bool has_float_channels(const NodeRef& node) {
  return all_ranked_floats(node) && node.input(0).rank() >= 2;
}

}  // namespace

void add_batch_norm(Rules& rules) {
  rules.kernels.push_back(
      {op::BatchNormalization, always(batch_norm_kernel), [](const NodeRef& node) {
         return node.attrs()[attr::training_mode] && has_float_channels(node);
       }});
  rules.kernels.push_back(
      {op::BatchNormalizationGrad, always(batch_norm_grad_kernel), has_float_channels});
}

}  // namespace plait::cpu
