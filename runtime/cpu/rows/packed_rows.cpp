#include "runtime/cpu/rows/packed_rows.h"

#include <algorithm>
#include <cstring>

#include "builder/scope.h"
#include "runtime/cpu/product/matrix.h"
#include "runtime/cpu/rows/row_wise.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

// A key whose mask is this far below the row's greatest has a weight of exactly 0, unless scores
// differ by thousands. The mildest mask in use is -10,000, to which a position's bias may be added.
constexpr float kHiddenBelow = 5000;

void needed_shape(ShapeContext& c) {
  const Dims sizes = c.elements(0);
  for (size_t i = 2; i < sizes.size(); i += 2) {
    require(may_equal(sizes[i], sizes[i + 1]),
            "the model reshapes one input by the sizes of another, so those that it names alike "
            "must be equal, but {} and {} are not",
            sizes[i], sizes[i + 1]);
  }
  for (int i = 1; i < c.input_count(); ++i) {
    if (c.attrs()[attr::kinds][i - 1] != Reader::NeededQuery) continue;
    const Dims& shape = c.shape(i);
    const Dims whole = {sizes[0], shape[1], sizes[1], sizes[1]};
    require(may_equal(broadcast(shape, whole), whole),
            "a mask of shape {} does not fit {} samples of {} tokens", shape, sizes[0], sizes[1]);
  }
  c.set_shape(0, {sizes[0], sizes[1]});
}

// The least run of one sample's tokens that has all that are needed.
class Span {
 public:
  Span(int64_t sample, const Tensor& needed)
      : sample_(sample), samples_(needed.dim(0)), tokens_(needed.dim(1)), range_{tokens_, 0} {}

  Range range() const { return range_; }

  void add(const Tensor& reader, int64_t kind, Range queries) {
    if (kind == Reader::Positions) {
      for (const int64_t position : reader.values<int64_t>()) add({position, position + 1});
      return;
    }
    // Either side may have one sample for all of the other's.
    const bool is_paired = reader.dim(0) == samples_;
    const Range own = is_paired ? Range{sample_, sample_ + 1} : Range{0, reader.dim(0)};
    const int64_t width = reader.dim(-1);
    if (width == 0) return;
    if (kind == Reader::Flags) {
      for (int64_t i = own.begin; i < own.end; ++i)
        add_where(reader.data<bool>() + i * width, width, std::identity());
      return;
    }
    const int64_t heads = reader.dim(1), rows = reader.dim(2);
    if (kind == Reader::AnyQuery || (rows == 1 && queries.size() > 0)) queries = {0, rows};
    for (int64_t head = own.begin * heads; head < own.end * heads; ++head)
      add_seen(reader.data<float>() + head * rows * width, queries, width);
  }

 private:
  void add(Range more) {
    range_ = {std::min(range_.begin, more.begin), std::max(range_.end, more.end)};
  }

  void add_seen(const float* mask, Range queries, int64_t width) {
    for (int64_t query = queries.begin; query < queries.end && range_.size() < tokens_; ++query) {
      const float* row = mask + query * width;
      if (query > queries.begin && std::memcmp(row - width, row, width * sizeof(float)) == 0)
        continue;
      const float least = *std::max_element(row, row + width) - kHiddenBelow;
      add_where(row, width, [&](float bias) { return !(bias < least); });
    }
  }

  template <class T, class Predicate>
  void add_where(const T* row, int64_t width, Predicate holds) {
    const int64_t begin = std::find_if(row, row + width, holds) - row;
    if (begin == width) return;
    int64_t end = width;
    while (!holds(row[end - 1])) --end;
    add(width == tokens_ ? Range{begin, end} : Range{0, tokens_});
  }

  int64_t sample_, samples_, tokens_;
  Range range_;
};

void needed_kernel(KernelContext& c) {
  const Ints& kinds = c.attrs()[attr::kinds];
  const int64_t tokens = c.output().dim(1);
  for (int64_t sample = 0; sample < c.output().dim(0); ++sample) {
    Span span(sample, c.output());
    for (int i = 0; i < std::ssize(kinds); ++i) span.add(c.input(i + 1), kinds[i], {0, 0});
    // What a needed token attends to is needed in the layer below.
    for (Range done = {tokens, 0}; done.size() < span.range().size();) {
      const Range now = span.range();
      const Range before = {now.begin, std::min(done.begin, now.end)};
      const Range after = {std::max(done.end, before.end), now.end};
      for (int i = 0; i < std::ssize(kinds); ++i) {
        if (kinds[i] != Reader::NeededQuery) continue;
        for (const Range fresh : {before, after}) span.add(c.input(i + 1), kinds[i], fresh);
      }
      done = now;
    }
    bool* row = c.output().data<bool>() + sample * tokens;
    for (int64_t i = 0; i < tokens; ++i) row[i] = span.range().begin <= i && i < span.range().end;
  }
}

TokenAxes axes_of(const Attributes& attrs) {
  return {attrs[attr::axes][0], attrs[attr::axes][1]};
}

void pack_shape(ShapeContext& c) {
  const auto [sample, token] = axes_of(c.attrs());
  Dims shape = c.shape(0);
  const Dims& whole = c.shape(1);
  const Dims sizes = {sample == kNoAxis ? 1 : shape[sample], shape[token]};
  require(may_equal(broadcast(sizes, whole), whole),
          "an operand of shape {} does not fit {} samples of {} tokens", shape, whole[0], whole[1]);
  if (sample != kNoAxis) shape[sample] = 1;
  shape[token] =
      c.knows_value(1) ? Dim(std::ranges::count(c.value(1).values<bool>(), true)) : Dim::unknown();
  c.set_shape(0, shape);
}

void unpack_shape(ShapeContext& c) {
  const auto [sample, token] = axes_of(c.attrs());
  Dims shape = c.shape(0);
  shape[sample] = c.shape(1)[0];
  shape[token] = c.shape(1)[1];
  c.set_shape(0, shape);
}

// Calls copy(padded offset, packed offset, count) for each stretch of elements of the needed
// tokens.
template <class Copy>
void for_each_stretch(const Shape& padded, const Shape& packed, TokenAxes axes,
                      const Tensor& needed, Copy copy) {
  const Ints strides = strides_of(padded), packed_strides = strides_of(packed);
  const auto step_of = [&](int64_t axis) {
    return axis == kNoAxis || padded[axis] == 1 ? 0 : strides[axis];
  };
  const int64_t last = std::max(axes.sample, axes.token), width = strides[last];
  Ints starts = {0}, packed_starts = {0};
  for (int64_t axis = 0; axis < last; ++axis) {
    if (axis == axes.sample || axis == axes.token) continue;
    const size_t count = starts.size();
    for (size_t i = count; i < count * padded[axis]; ++i) {
      starts.push_back(starts[i - count] + strides[axis]);
      packed_starts.push_back(packed_starts[i - count] + packed_strides[axis]);
    }
  }
  const std::vector<TokenRun> runs = runs_of(needed);
  for (size_t i = 0; i < starts.size(); ++i) {
    for (int64_t sample = 0; sample < std::ssize(runs); ++sample) {
      const TokenRun& run = runs[sample];
      for (int64_t j = 0; j < run.count; ++j) {
        copy(starts[i] + sample * step_of(axes.sample) + (run.first + j) * step_of(axes.token),
             packed_starts[i] + (run.packed + j) * packed_strides[axes.token], width);
      }
    }
  }
}

void copy_between(const Tensor& source, int64_t from, Tensor& target, int64_t to, int64_t count) {
  const size_t size = size_of(source.dtype());
  std::memcpy(static_cast<std::byte*>(target.raw()) + to * size,
              static_cast<const std::byte*>(source.raw()) + from * size, count * size);
}

void pack_kernel(KernelContext& c) {
  for_each_stretch(c.input(0).shape(), c.output().shape(), axes_of(c.attrs()), c.input(1),
                   [&](int64_t padded, int64_t packed, int64_t count) {
                     copy_between(c.input(0), padded, c.output(), packed, count);
                   });
}

void unpack_kernel(KernelContext& c) {
  if (c.input(0).size() < c.output().size()) std::memset(c.output().raw(), 0, c.output().bytes());
  for_each_stretch(c.output().shape(), c.input(0).shape(), axes_of(c.attrs()), c.input(1),
                   [&](int64_t padded, int64_t packed, int64_t count) {
                     copy_between(c.input(0), packed, c.output(), padded, count);
                   });
}

}  // namespace

Value needed_rows(Builder& b, const Dims& sizes, const std::vector<Reader>& readers) {
  static const Op op = Op(op::cpu::NeededRows).shape(needed_shape);
  std::vector<Value> inputs = {Scope::of(b).dim_values(sizes)};
  Ints kinds;
  for (const Reader& reader : readers) {
    inputs.push_back(reader.value);
    kinds.push_back(reader.kind);
  }
  return Scope::of(b).add(op, inputs, {{attr::kinds, kinds}});
}

Value pack_rows(Builder& b, const Value& x, const Value& needed, TokenAxes axes) {
  static const Op op = Op(op::cpu::PackRows).shape(pack_shape);
  return Scope::of(b).add(op, {x, needed}, {{attr::axes, Ints{axes.sample, axes.token}}});
}

Value unpack_rows(Builder& b, const Value& x, const Value& needed, TokenAxes axes) {
  static const Op op = Op(op::cpu::UnpackRows).shape(unpack_shape);
  return Scope::of(b).add(op, {x, needed}, {{attr::axes, Ints{axes.sample, axes.token}}});
}

std::vector<TokenRun> runs_of(const Tensor& needed) {
  std::vector<TokenRun> runs;
  const int64_t tokens = needed.dim(1);
  for (int64_t sample = 0, packed = 0; sample < needed.dim(0); ++sample) {
    const bool* row = needed.data<bool>() + sample * tokens;
    const bool* first = std::find(row, row + tokens, true);
    runs.push_back({first - row, std::find(first, row + tokens, false) - first, packed});
    packed += runs.back().count;
  }
  return runs;
}

void add_packed_rows(Rules& rules) {
  rules.add(op::cpu::NeededRows, needed_kernel);
  rules.add(op::cpu::PackRows, pack_kernel);
  rules.add(op::cpu::UnpackRows, unpack_kernel);
}

}  // namespace plait::cpu
