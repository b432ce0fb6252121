// cpu.GatherBlocks: rows of a block-quantised table. It reads them from a product's panels, so a
// table that a language model's head multiplies by is held once.
#include "base/parallel.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/matching.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/block_weights.h"
#include "runtime/cpu/product/packing.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/matrices.h"

namespace plait::cpu {
namespace {

enum Input { Indices, Table, TableZero, TableScale };

void gather_shape(ShapeContext& c) {
  Dims shape = c.shape(Indices);
  shape.emplace_back(c.attrs()[attr::depth]);
  c.set_dtype(0, DType::Float32);
  c.set_shape(0, std::move(shape));
}

const Op& gather_op() {
  static const Op op = Op(op::cpu::GatherBlocks).shape(gather_shape);
  return op;
}

Kernel make_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  const WeightMatrix matrix =
      absorb_blocks(node, {Table, TableZero, TableScale}, absorbed).matrix();
  return [table = PackedWeights(matrix), rows = matrix.columns,
          depth = matrix.depth](KernelContext& c) {
    const std::span<const int64_t> indices = c.input(Indices).values<int64_t>();
    float* y = c.output().data<float>();
    const int64_t panel_width = simd::panel_width();
    parallel_for(std::ssize(indices), 2 * depth, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        require(-rows <= indices[i] && indices[i] < rows,
                "index {} is out of range for a table of {} rows", indices[i], rows);
        const int64_t row = indices[i] < 0 ? indices[i] + rows : indices[i];
        const int64_t first = row - row % panel_width;
        const int64_t width = simd::whole_vectors(std::min(panel_width, rows - first));
        table.format->unpack_column(table.from(first).data, table.step, depth, width, row - first,
                                    y + i * depth);
      }
    });
  };
}

Replacement lower_gather(Rewriter& b, const NodeRef& node) {
  enum { Data, Ids, Scales, ZeroPoints };
  const Attributes& attrs = node.attrs();
  const Tensor* data = known_value(node.input(Data));
  const Value ids = node.input(Ids), zeros = node.input(ZeroPoints);
  const int64_t bits = attrs[attr::bits], block_size = attrs[attr::block_size];
  if (!data || data->rank() != 2 || !BlockWeights::suit(bits, block_size)) return std::nullopt;
  if (normalize_axis(attrs[attr::gather_axis], 2) != 0 ||
      normalize_axis(attrs[attr::quantize_axis], 2) != 1)
    return std::nullopt;
  if (!is_narrow_float(node.output().dtype()) || !ids.type().shape) return std::nullopt;
  const std::optional<BlockWeights> w =
      BlockWeights::from({node.input(Data), zeros, node.input(Scales)}, data->dim(0),
                         data->dim(1) * 8 / bits, bits, block_size);
  if (!w) return std::nullopt;
  const auto [values, zero_points, scales] = w->constants(b);
  const Value y =
      Scope::of(b).add(gather_op(), {as_type(b, ids, DType::Int64), values, zero_points, scales},
                       {{attr::depth, w->depth}, {attr::bits, bits}});
  return as_type(b, y, node.output().dtype());
}

}  // namespace

void add_block_gather(Rules& rules) {
  rules.lowered_ops.emplace_back(op::microsoft::GatherBlockQuantized);
  rules.fusions.push_back({"coded-weights", {op::microsoft::GatherBlockQuantized}, lower_gather});
  rules.add_maker(op::cpu::GatherBlocks, make_kernel);
}

}  // namespace plait::cpu
