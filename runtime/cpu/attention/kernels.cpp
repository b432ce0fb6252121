#include "runtime/cpu/attention/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"
#include "base/work_sharing.h"
#include "runtime/cpu/product/matrix_stack.h"
#include "runtime/cpu/rows/packed_rows.h"
#include "runtime/cpu/simd/attention/attention.h"

namespace plait::cpu {
namespace {

using namespace attention;
using simd::Query;

// Reading a key and its value from memory takes about as long as using them for so many queries.
constexpr int64_t kQueriesPerRead = 16;

Range nth(int64_t index, int64_t count, int64_t total) {
  return {total * index / count, total * (index + 1) / count};
}

int64_t blocks_for(int64_t queries) {
  return pieces_for(queries, simd::kQueriesInBlock);
}

// Blocks are whole vectors of queries, but for the last.
Range nth_block(int64_t index, int64_t queries) {
  constexpr int64_t kUnit = 16;
  const Range units = nth(index, blocks_for(queries), pieces_for(queries, kUnit));
  return {units.begin * kUnit, std::min(queries, units.end * kUnit)};
}

// A tensor that is written in some order, as it is before that.
Shape unordered(const Tensor& tensor, const Attributes& attrs, AttributeHandle<Ints> order) {
  return attrs.has(order) ? permuted(tensor.shape(), inverse_order(attrs[order])) : tensor.shape();
}

// Where everything lies, for one set of shapes. A group is the heads that share keys and values.
// Its queries are numbered step by step, so that neighbours see nearly the same keys.
class Layout {
 public:
  explicit Layout(const KernelContext& c, bool is_packed = false)
      : is_gradient_(!is_packed && c.has_input(OutputGrad)),
        batch_(unordered(y_of(c), c.attrs(), attr::y_order)),
        steps_(batch_.end()[-2]),
        window_(c.attrs()[attr::local_window_size]) {
    const Attributes& attrs = c.attrs();
    batch_.resize(batch_.size() - 2);
    if (is_packed) batch_[0] = c.input(kNeededTokens).dim(0);
    const auto shape_of = [&](Input i) {
      const Shape& stored = c.input(i).shape();
      return attrs.has(kOperandOrders[i]) ? permuted(stored, attrs[kOperandOrders[i]]) : stored;
    };
    const auto heads_of = [&](Input i) {
      return c.input(i).rank() < 3 ? 1 : shape_of(i).end()[-3];
    };
    key_batch_ = batch_;
    // The gradient of keys that are merely broadcast is left for the graph to sum.
    if (attrs[attr::grouped] || (!is_gradient_ && !batch_.empty())) {
      key_batch_.back() = std::max(heads_of(K), heads_of(V));
      heads_in_group_ = batch_.back() / std::max<int64_t>(key_batch_.back(), 1);
    }
    for (const Input i : {Q, K, V})
      add_input(i, c.input(i), value_or(attrs, kOperandOrders[i]), i == Q ? batch_ : key_batch_);
    for (const Input i : {Bias, Keep, Offsets, Lengths, Sink}) {
      if (c.has_input(i)) add_input(i, c.input(i), {}, batch_);
    }
    add_input(OutputGrad, y_of(c), inverse_order(value_or(attrs, attr::y_order)), batch_);
    for (int i = DQ; is_gradient_ && i <= DV; ++i) {
      gradients_[i].emplace(c.output(i).shape(), inverse_order(value_or(attrs, kGradientOrders[i])),
                            i == DQ ? batch_ : key_batch_);
    }

    const int64_t depth = stacks_[Q]->columns;
    const auto step_of = [&](Input mask) { return stacks_[mask] && stacks_[mask]->columns != 1; };
    const double scale = value_or(attrs, attr::scale, 1 / std::sqrt(std::max<double>(depth, 1)));
    settings_ = {.keys = is_packed ? c.input(kNeededTokens).dim(1) : stacks_[K]->rows,
                 .depth = depth,
                 .value_depth = stacks_[V]->columns,
                 .q_step = stacks_[Q]->column_stride,
                 .bias_step = step_of(Bias),
                 .keep_step = step_of(Keep),
                 .scale = static_cast<float>(scale),
                 .fill = static_cast<float>(attrs[attr::fill]),
                 .softcap = static_cast<float>(attrs[attr::softcap]),
                 .nan_to_zero = attrs[attr::nan_to_zero],
                 .masked_to_zero = attrs[attr::masked_to_zero]};
  }

  int64_t groups() const { return std::ssize(stacks_[K]->offsets); }
  int64_t queries() const { return steps_ * heads_in_group_; }
  int64_t heads_in_group() const { return heads_in_group_; }
  int64_t key_heads() const { return key_batch_.empty() ? 1 : key_batch_.back(); }
  const simd::Attention& settings() const { return settings_; }

  int64_t blocks() const { return blocks_for(queries()); }
  Range block(int64_t index) const { return nth_block(index, queries()); }

  /// In the units of parallel_for.
  int64_t cost(int64_t queries, int64_t keys) const {
    return (queries + kQueriesPerRead) * (keys + 8) *
           (settings_.depth + settings_.value_depth + 32) / 8;
  }

  simd::Attention attention(const KernelContext& c, int64_t group) const {
    simd::Attention a = settings_;
    a.k = stacks_[K]->view(c.input(K), group);
    a.v = stacks_[V]->view(c.input(V), group);
    return a;
  }

  simd::Accumulator key_gradient(const KernelContext& c, Gradient which, int64_t group) const {
    const MatrixStack& stack = *gradients_[which];
    return {c.output(which).data<float>() + stack.offsets[group], stack.row_stride};
  }

  /// Of packed tensors, a step is `shift` rows further on than in the masks.
  std::span<Query> gather(const KernelContext& c, int64_t group, Range range, Query* to,
                          int64_t shift = 0) const {
    const auto data = [&]<class T>(Input i, T) {
      return c.has_input(i) ? c.input(i).data<T>() : nullptr;
    };
    const float *q = data(Q, 0.0f), *bias = data(Bias, 0.0f), *sink = data(Sink, 0.0f);
    const float* dy = is_gradient_ ? data(OutputGrad, 0.0f) : nullptr;
    const int64_t *offsets = data(Offsets, int64_t{}), *lengths = data(Lengths, int64_t{});
    const bool* keep = data(Keep, false);
    const auto output = [&](int i) {
      return i < c.output_count() ? c.output(i).data<float>() : nullptr;
    };
    float *result = output(0), *dsink = output(DSink), *dbias = output(DBias);
    const MatrixStack& results = is_gradient_ ? *gradients_[DQ] : *stacks_[OutputGrad];

    const int64_t keys = settings_.keys;
    int64_t step = range.begin / heads_in_group_, member = range.begin % heads_in_group_;
    for (Query& query : std::span(to, range.size())) {
      const int64_t head = group * heads_in_group_ + member, row = head * steps_ + step;
      const auto at = [&](const auto* tensor, Input i) {
        return tensor ? tensor + stacks_[i]->offsets[head] + step * stacks_[i]->row_stride
                      : nullptr;
      };
      query = {.q = q + stacks_[Q]->offsets[head] + (step + shift) * stacks_[Q]->row_stride,
               .bias = at(bias, Bias),
               .keep = at(keep, Keep),
               .visible = {0, lengths ? std::clamp<int64_t>(*at(lengths, Lengths), 0, keys) : keys},
               .sink = sink ? *at(sink, Sink) : -INFINITY,
               .result = result + results.offsets[head] + (step + shift) * results.row_stride,
               .dy = at(dy, OutputGrad),
               .dsink = dsink ? dsink + row : nullptr,
               .dbias = dbias ? dbias + row * keys : nullptr};
      if (offsets) narrow_to_causal(query.visible, *at(offsets, Offsets), step);
      if (++member == heads_in_group_) std::tie(step, member) = std::pair(step + 1, 0);
    }
    return {to, static_cast<size_t>(range.size())};
  }

 private:
  const Tensor& y_of(const KernelContext& c) const {
    return is_gradient_ ? c.input(OutputGrad) : c.output();
  }

  void add_input(Input i, const Tensor& tensor, const Ints& order, const Shape& batch) {
    MatrixStack& stack = stacks_[i].emplace(tensor.shape(), order, batch);
    if (stack.rows == 1 && i != K && i != V) stack.row_stride = 0;
  }

  // Offsets are data, and may be anything.
  void narrow_to_causal(Range& visible, int64_t offset, int64_t step) const {
    constexpr int64_t kFar = INT64_MAX / 4;
    const int64_t after = std::clamp(offset, -kFar, kFar) + step + 1;
    visible.end = std::clamp<int64_t>(after, 0, visible.end);
    if (window_ > 0)
      visible.begin = std::clamp<int64_t>(after - std::min(window_, kFar), 0, visible.end);
  }

  bool is_gradient_;
  Shape batch_, key_batch_;
  int64_t steps_, window_, heads_in_group_ = 1;
  /// That of OutputGrad is also y's.
  std::array<std::optional<MatrixStack>, OutputGrad + 1> stacks_;
  std::array<std::optional<MatrixStack>, DV + 1> gradients_;
  simd::Attention settings_;
};

void attend_by_blocks(const KernelContext& c, const Layout& layout) {
  const int64_t blocks = layout.blocks();
  const int64_t cost = layout.cost(layout.block(0).size(), layout.settings().keys);
  share_items(layout.groups() * blocks, cost, [&](int64_t item) {
    // Under a causal mask the last block takes longest, so it goes first.
    const int64_t group = item / blocks, block = blocks - 1 - item % blocks;
    std::array<Query, simd::kQueriesInBlock> queries;
    simd::attend_block(layout.attention(c, group),
                       layout.gather(c, group, layout.block(block), queries.data()));
  });
}

// Threads share the keys. A span is taken for each head in turn, since a cache has the heads of one
// step side by side.
void attend_by_spans(const KernelContext& c, const Layout& layout) {
  const int64_t groups = layout.groups(), count = layout.queries(), heads = layout.key_heads();
  std::vector<Query> queries(groups * count);
  std::vector<Range> visible(groups);
  int64_t most_keys = 1;
  for (int64_t group = 0; group < groups; ++group) {
    visible[group] =
        simd::visible_to_any(layout.gather(c, group, {0, count}, &queries[group * count]));
    most_keys = std::max(most_keys, visible[group].size());
  }
  // The threads then get whole spans.
  const int64_t least_spans = pieces_for(most_keys, simd::kKeysInSpan), threads = thread_limit();
  const int64_t spans =
      least_spans > threads ? pieces_for(least_spans, threads) * threads : least_spans;
  const int64_t items = groups * spans;
  if (items == 0) return;
  const int64_t size = simd::partial_size(layout.settings().value_depth);
  auto* partials = static_cast<float*>(c.scratch(items * count * size * sizeof(float)));

  struct Item {
    int64_t group, span;
    Range keys;
  };
  const auto item_at = [&](int64_t index) {
    const int64_t group = index / (heads * spans) * heads + index % heads;
    const int64_t span = index / heads % spans, first = visible[group].begin;
    const Range keys = nth(span, spans, visible[group].size());
    return Item{group, span, {first + keys.begin, first + keys.end}};
  };
  // Memory comes fastest in the order in which it lies. So of heads that are side by side, each
  // takes its share of all that they need for their next span.
  const simd::Attention first = layout.attention(c, 0);
  const bool is_side_by_side = heads > 1 && first.k.row_stride == heads * first.depth;
  const int64_t lead = is_side_by_side ? heads : 1;
  const auto memory_of = [&](int64_t index) {
    const Item item = item_at(index);
    const int64_t part = index % lead;
    const simd::Attention a = layout.attention(c, item.group - part);
    const auto rows_of = [&](const MatrixView& x, int64_t depth) -> std::span<const float> {
      if (x.column_stride != 1 || x.row_stride != lead * depth) return {};
      const size_t length = item.keys.size() * depth;
      return {x.at<float>(item.keys.begin, 0) + part * length, length};
    };
    return simd::Upcoming{rows_of(a.k, a.depth), rows_of(a.v, a.value_depth)};
  };
  parallel_for(items, layout.cost(count, most_keys / spans), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin - begin % lead; index < std::min(end, begin + lead); ++index)
      std::ranges::for_each(memory_of(index), simd::read_ahead);
    for (int64_t index = begin; index < end; ++index) {
      const Item item = item_at(index);
      simd::attend_span(layout.attention(c, item.group),
                        std::span(queries).subspan(item.group * count, count), item.keys,
                        index + lead < end ? memory_of(index + lead) : simd::Upcoming{},
                        partials + (item.group * spans + item.span) * count * size);
    }
  });
  parallel_for(groups * count, spans * size / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* first = partials + (i / count * spans * count + i % count) * size;
      simd::merge_spans(layout.settings(), queries[i], first, count * size, spans);
    }
  });
}

void clear_rows(simd::Accumulator rows, int64_t count, int64_t length) {
  for (int64_t i = 0; i < count; ++i) std::fill_n(rows.data + i * rows.stride, length, 0.0f);
}

void add_rows(simd::Accumulator from, simd::Accumulator to, Range rows, int64_t length) {
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    const float* source = from.data + i * from.stride;
    float* target = to.data + i * to.stride;
    std::transform(source, source + length, target, target, std::plus());
  }
}

}  // namespace

Ints inverse_order(const Ints& order) {
  Ints result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = static_cast<int64_t>(i);
  return result;
}

void attention_kernel(KernelContext& c) {
  const Layout& layout = state_for_shapes<Layout>(c, [&] { return Layout(c); });
  // With few keys there is nothing to share or to read ahead, and a vector of queries is cheaper.
  const bool has_few_keys = layout.settings().keys <= 2 * layout.queries();
  if (layout.queries() > simd::kMostFewQueries || has_few_keys) return attend_by_blocks(c, layout);
  attend_by_spans(c, layout);
}

void packed_attention_kernel(KernelContext& c) {
  const Layout& layout = state_for_shapes<Layout>(c, [&] { return Layout(c, /*is_packed=*/true); });
  const std::vector<TokenRun> runs = runs_of(c.input(kNeededTokens));
  const int64_t members = layout.heads_in_group();
  struct Item {
    int64_t group;
    Range queries;
  };
  std::vector<Item> items;
  int64_t cost = 0;
  for (int64_t group = 0; group < layout.groups(); ++group) {
    const TokenRun& run = runs[group / layout.key_heads()];
    for (int64_t i = 0; i < blocks_for(run.count * members); ++i) {
      const Range block = nth_block(i, run.count * members);
      items.push_back(
          {group, {run.first * members + block.begin, run.first * members + block.end}});
      cost = std::max(cost, layout.cost(block.size(), run.count));
    }
  }
  share_items(std::ssize(items), cost, [&](int64_t index) {
    const auto [group, range] = items[index];
    const TokenRun& run = runs[group / layout.key_heads()];
    simd::Attention a = layout.attention(c, group);
    a.keys = run.count;
    a.k = a.k.from(run.packed, 0);
    a.v = a.v.from(run.packed, 0);
    std::array<Query, simd::kQueriesInBlock> room;
    const std::span queries = layout.gather(c, group, range, room.data(), run.packed - run.first);
    for (Query& query : queries) {
      if (query.bias) query.bias += run.first * a.bias_step;
      if (query.keep) query.keep += run.first * a.keep_step;
      query.visible.end = std::clamp<int64_t>(query.visible.end - run.first, 0, run.count);
    }
    simd::attend_block(a, queries);
  });
}

// Where groups are too few to keep the threads busy, each is cut into parts that take its blocks in
// turn. All but the first part sum the gradients of the keys and values in scratch memory.
void attention_gradient_kernel(KernelContext& c) {
  const Layout& layout = state_for_shapes<Layout>(c, [&] { return Layout(c); });
  const int64_t groups = layout.groups(), blocks = layout.blocks(), threads = thread_limit();
  if (groups == 0) return;
  const int64_t keys = layout.settings().keys, depth = layout.settings().depth;
  const int64_t value_depth = layout.settings().value_depth, width = depth + value_depth;
  const bool is_even = groups % threads == 0 || groups >= 4 * threads;
  const int64_t parts =
      is_even ? 1 : std::max<int64_t>(1, std::min(pieces_for(2 * threads, groups), blocks / 2));
  auto* spare = static_cast<float*>(c.scratch(groups * (parts - 1) * keys * width * sizeof(float)));
  const auto sums = [&](Gradient which, int64_t group, int64_t part) -> simd::Accumulator {
    if (part == 0) return layout.key_gradient(c, which, group);
    return {spare + (group * (parts - 1) + part - 1) * keys * width + (which == DV ? depth : 0),
            width};
  };

  share_items(groups * parts, 3 * layout.cost(layout.queries() / parts, keys), [&](int64_t item) {
    const int64_t group = item / parts, part = item % parts;
    const simd::Accumulator dk = sums(DK, group, part), dv = sums(DV, group, part);
    clear_rows(dk, keys, depth);
    clear_rows(dv, keys, value_depth);
    std::array<Query, simd::kQueriesInBlock> queries;
    for (int64_t block = part; block < blocks; block += parts) {
      simd::attend_block_backward(layout.attention(c, group),
                                  layout.gather(c, group, layout.block(block), queries.data()), dk,
                                  dv);
    }
  });
  if (parts == 1) return;
  parallel_for(keys, groups * parts * width, [&](int64_t begin, int64_t end) {
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t part = 1; part < parts; ++part) {
        add_rows(sums(DK, group, part), sums(DK, group, 0), {begin, end}, depth);
        add_rows(sums(DV, group, part), sums(DV, group, 0), {begin, end}, value_depth);
      }
    }
  });
}

}  // namespace plait::cpu
