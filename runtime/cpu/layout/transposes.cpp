// The Transposes that are left after fusion and that swap two runs of axes, as a change of an
// image's layout does: [outer, rows, columns] -> [outer, columns, rows], on vector shuffles.
#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "patterns/matching.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/simd/matrices.h"

namespace plait::cpu {
namespace {

// The first axis of the rows and of the columns, if the permutation is of that form.
std::optional<std::pair<int64_t, int64_t>> swapped_runs(const NodeRef& node) {
  if (!is_ranked_float(node.input(0)) && !is_byte(node.input(0))) return std::nullopt;
  const Ints order = permutation_of(node);
  Ints rotated = first_axes(std::ssize(order));
  const int64_t rows_axis = std::ranges::mismatch(order, rotated).in1 - order.begin();
  if (rows_axis == std::ssize(order)) return std::nullopt;
  std::rotate(rotated.begin() + rows_axis, rotated.begin() + order[rows_axis], rotated.end());
  return rotated == order ? std::optional(std::pair(rows_axis, order[rows_axis])) : std::nullopt;
}

Kernel transpose_kernel(const NodeRef& node, std::vector<bool>&) {
  const auto [rows_axis, columns_axis] = *swapped_runs(node);
  return [=](KernelContext& c) {
    const std::span<const int64_t> shape = c.input(0).shape();
    const int64_t outer = product(shape.first(rows_axis)),
                  columns = product(shape.subspan(columns_axis));
    const int64_t rows = c.output().size() / outer / columns;
    constexpr int64_t kBlockElements = 8192;
    const int64_t height =
        std::min<int64_t>(rows, std::max<int64_t>(64, kBlockElements / columns / 16 * 16));
    const int64_t width = kBlockElements / height / 64 * 64 + 64;
    const int64_t down = pieces_for(rows, height), across = pieces_for(columns, width);
    const int64_t cost = height * std::min(width, columns);
    parallel_for(outer * down * across, cost, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t start = block / (down * across) * rows * columns;
        const int64_t top = block / across % down * height, left = block % across * width;
        const int64_t from = start + top * columns + left, to = start + left * rows + top;
        const int64_t some_rows = std::min(height, rows - top);
        const int64_t some_columns = std::min(width, columns - left);
        if (c.output().dtype() == DType::Float32) {
          simd::transpose(c.input(0).data<float>() + from, columns, c.output().data<float>() + to,
                          rows, some_rows, some_columns);
        } else {
          simd::transpose_bytes(bytes_of(c.input(0)) + from, columns,
                                static_cast<uint8_t*>(c.output().raw()) + to, rows, some_rows,
                                some_columns);
        }
      }
    });
  };
}

}  // namespace

void add_transposes(Rules& rules) {
  rules.kernels.push_back({op::Transpose, transpose_kernel,
                           [](const NodeRef& node) { return swapped_runs(node).has_value(); }});
}

}  // namespace plait::cpu
