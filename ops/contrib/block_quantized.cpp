// Weights of a few bits, with a scale and a zero point for each block of them.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

int64_t checked_bits(const Attributes& attrs) {
  const int64_t bits = attrs[attr::bits];
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, got {}", bits);
  return bits;
}

int64_t positive_size(const Attributes& attrs, AttributeHandle<int64_t> name) {
  const int64_t size = attrs[name];
  require(size > 0, "{} must be positive, got {}", name, size);
  return size;
}

// The numbers that are packed along the last axis, lowest bits first. A table has those of each
// possible byte.
Value unpack(Builder& b, const Value& bytes, int64_t bits, DType dtype) {
  require(bytes.dtype() == DType::UInt8 && bytes.rank() > 0, "packed data must be uint8, got {}",
          bytes.type());
  const int64_t per_byte = 8 / bits;
  if (per_byte == 1) return b.cast(bytes, dtype);
  Ints table;
  for (int byte = 0; byte < 256; ++byte) {
    for (int i = 0; i < per_byte; ++i) table.push_back(byte >> (i * bits) & ((1 << bits) - 1));
  }
  Dims shape = bytes.shape();
  shape.back() = shape.back() * per_byte;
  return reshape_to(b, b.gather(Tensor({256, per_byte}, table).astype(dtype), bytes), shape);
}

Value first_along(Builder& b, const Value& x, int64_t axis, const Dim& count) {
  return x.dim(axis) == count ? x : b.slice(x, {0}, {count}, {axis});
}

// The inputs of MatMulNBits. Its gradient has dy in the place of a, and no bias.
namespace n_bits {
enum Input { A, Packed, Scales, ZeroPoints, BlockOf, Bias };
}

// The weights [N, K] are centred * scales, where each of the N rows has its numbers in blocks.
struct BlockWeights {
  BlockWeights(Builder& b, const OpCall& c) {
    using namespace n_bits;
    const DType dtype = c.input(A).dtype();
    const int64_t bits = checked_bits(c.attrs);
    const int64_t block_size = positive_size(c.attrs, attr::block_size);
    const Dim rows = positive_size(c.attrs, attr::N);
    columns = positive_size(c.attrs, attr::K);
    const Dim blocks = ceil_div(columns, block_size);

    scales = b.reshape(c.input(Scales), {rows, blocks});
    Value zeros = c.input(ZeroPoints) ? b.reshape(c.input(ZeroPoints), {rows, -1})
                                      : filled(b, {1, blocks}, 1 << (bits - 1), dtype);
    if (!is_float(zeros.dtype())) zeros = first_along(b, unpack(b, zeros, bits, dtype), 1, blocks);
    zeros = as_type(b, zeros, dtype);

    centred = unpack(b, b.reshape(c.input(Packed), {rows, -1}), bits, dtype);
    if (const Value block_of = c.input(BlockOf)) {
      centred =
          first_along(b, centred, 1, block_of.dim(0)) - b.gather(zeros, block_of, {.axis = 1});
      scales = b.gather(scales, block_of, {.axis = 1});
    } else {
      centred = b.reshape(centred, {rows, blocks, block_size}) - b.unsqueeze(zeros, {2});
      scales = b.unsqueeze(scales, {2});
    }
  }

  /// [N, K], of a value that has the shape of `centred`.
  Value as_matrix(Builder& b, const Value& x) const {
    return first_along(b, b.reshape(x, {x.dim(0), -1}), 1, columns);
  }
  Value matrix(Builder& b) const { return as_matrix(b, centred * scales); }

  Value centred, scales;
  Dim columns;
};

// y = a @ w^T + bias.
Results matmul_n_bits(Builder& b, const OpCall& c) {
  const Value w = BlockWeights(b, c).matrix(b);
  const Value product = b.matmul(c.input(n_bits::A), b.transpose(w, {1, 0}));
  return plus_optional(b, product, c.input(n_bits::Bias));
}

// Only the gradients of scales and zero points need a matrix of floats.
void matmul_n_bits_gradient(Builder& b, GradContext& g) {
  using namespace n_bits;
  const Value dy = g.output_grad();
  if (g.wants(A)) {
    g.set(A, b.op(op::MatMulNBitsGrad,
                  {dy, g.input(Packed), g.input(Scales), g.input(ZeroPoints), g.input(BlockOf)},
                  attributes_for(op::MatMulNBitsGrad, g.attrs())));
  }
  if (g.wants(Bias)) g.set(Bias, b.op(op::SumToShape, {dy, g.input(Bias)}));
  if (!g.wants(Scales) && !g.wants(ZeroPoints)) return;

  const BlockWeights w(b, g.node().call());
  const int64_t rows = g.attrs()[attr::N], block_size = g.attrs()[attr::block_size];
  const Value dw = b.gemm(b.reshape(dy, {-1, rows}), b.reshape(g.input(A), {-1, w.columns}), {},
                          {.trans_a = true});
  const Value block_of =
      g.input(BlockOf) ? first_along(b, as_type(b, g.input(BlockOf), DType::Int64), 0, w.columns)
                       : positions(b, w.columns) / block_size;
  const Value members =
      b.cast(b.equal(b.unsqueeze(block_of, {1}), positions(b, ceil_div(w.columns, block_size))),
             dy.dtype());
  const auto set_block_sums = [&](int input, const Value& factors) {
    const Value sums = b.matmul(dw * w.as_matrix(b, factors), members);
    g.set(input, reshape_like(b, as_type(b, sums, g.input(input).dtype()), g.input(input)));
  };
  if (g.wants(Scales)) set_block_sums(Scales, w.centred);
  if (g.wants(ZeroPoints)) set_block_sums(ZeroPoints, b.expand(-w.scales, b.shape(w.centred)));
}

// da = dy @ w.
Results matmul_n_bits_grad(Builder& b, const OpCall& c) {
  return b.matmul(c.input(n_bits::A), BlockWeights(b, c).matrix(b));
}

void matmul_n_bits_grad_shape(ShapeContext& c) {
  using namespace n_bits;
  const int64_t bits = checked_bits(c.attrs()),
                block_size = positive_size(c.attrs(), attr::block_size);
  const Dim rows = positive_size(c.attrs(), attr::N), columns = positive_size(c.attrs(), attr::K);
  const Dim blocks = ceil_div(columns, block_size);
  const auto require_size = [&](int input, std::string_view name, const Dim& size_of_row) {
    require(may_equal(product(c.shape(input)), rows * size_of_row),
            "{} needs {} rows of {} elements, got shape {}", name, rows, size_of_row,
            c.shape(input));
  };
  require_size(Packed, "packed", ceil_div(blocks * block_size * bits, 8));
  require_size(Scales, "scales", blocks);
  if (c.has_input(ZeroPoints)) {
    const bool is_packed = c.dtype(ZeroPoints) == DType::UInt8;
    require(is_packed || is_float(c.dtype(ZeroPoints)), "zero_points must be uint8 or floats");
    require_size(ZeroPoints, "zero_points", is_packed ? ceil_div(blocks * bits, 8) : blocks);
  }
  Dims shape = c.shape(A);
  require(!shape.empty() && may_equal(shape.back(), rows), "dy needs {} columns, got shape {}",
          rows, shape);
  shape.back() = columns;
  c.set_shape(0, std::move(shape));
}

// The numbers that bitsandbytes' codes stand for: 4-bit floats, then quantiles of a normal.
constexpr double kCodeBooks[2][16] = {
    {0, 1. / 192, 2. / 3, 1, 1. / 3, 1. / 2, 1. / 6, 1. / 4, 0, -1. / 192, -2. / 3, -1, -1. / 3,
     -1. / 2, -1. / 6, -1. / 4},
    {-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
     0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1}};

// The codes of the whole matrix [N, K] are in a row, the high half of each byte first.
Results matmul_bitsandbytes(Builder& b, const OpCall& c) {
  enum { A, Packed, Scales };
  const int64_t book = c.attrs[attr::quant_type];
  require(book == 0 || book == 1, "quant_type must be 0 or 1, got {}", book);
  Floats pairs;
  for (int byte = 0; byte < 256; ++byte) {
    pairs.insert(pairs.end(), {kCodeBooks[book][byte >> 4], kCodeBooks[book][byte & 15]});
  }
  const Tensor table = Tensor({256, 2}, pairs).astype(c.input(A).dtype());
  const Dims shape = {positive_size(c.attrs, attr::N), positive_size(c.attrs, attr::K)};
  const Dim block_size = min(product(shape), positive_size(c.attrs, attr::block_size));
  const Value scales = b.expand(b.reshape(c.input(Scales), {-1, 1}), {block_size});
  const auto matrix = [&](const Value& x) {
    return b.reshape(first_along(b, b.reshape(x, {-1}), 0, product(shape)), shape);
  };
  const Value w = matrix(b.gather(table, c.input(Packed))) * matrix(scales);
  return b.matmul(c.input(A), c.attrs[attr::transB] ? b.transpose(w, {1, 0}) : w);
}

// The data has a 4-bit type, or is packed in bytes along its last axis.
Results gather_block_quantized(Builder& b, const OpCall& c) {
  enum { Data, Indices, Scales, ZeroPoints };
  const DType dtype = c.input(Scales).dtype();
  const int64_t bits = checked_bits(c.attrs);
  const bool in_bytes = c.input(Data).dtype() == DType::UInt8;
  const int rank = c.input(Data).rank();
  const int gathered = normalize_axis(c.attrs[attr::gather_axis], rank);
  int blocked = normalize_axis(c.attrs[attr::quantize_axis], rank);

  // Unless it would break up the blocks, gathering first spares decoding the whole table.
  const bool gather_first = gathered != blocked && !(in_bytes && gathered == rank - 1);
  const auto gather = [&](const Value& x) {
    return b.gather(x, c.input(Indices), {.axis = gathered});
  };
  const auto part = [&](int input) {
    return gather_first ? gather(c.input(input)) : c.input(input);
  };
  const auto numbers = [&](int input) {
    return in_bytes ? unpack(b, part(input), bits, dtype) : b.cast(part(input), dtype);
  };
  if (gather_first && blocked > gathered) blocked += c.input(Indices).rank() - 1;

  Value y = numbers(Data);
  const Value block_of = positions(b, y.dim(blocked)) / positive_size(c.attrs, attr::block_size);
  if (c.input(ZeroPoints)) {
    y = y - b.gather(numbers(ZeroPoints), block_of, {.axis = blocked});
  } else if (in_bytes) {
    y = y - (1 << (bits - 1));
  }
  y = y * b.gather(part(Scales), block_of, {.axis = blocked});
  return gather_first ? y : gather(y);
}

}  // namespace

void register_contrib_block_quantized(OpRegistry& r) {
  r.define(op::microsoft::MatMulNBits).decompose(matmul_n_bits).gradient(matmul_n_bits_gradient);
  r.define(op::MatMulNBitsGrad).shape(matmul_n_bits_grad_shape).decompose(matmul_n_bits_grad);
  r.define(op::microsoft::MatMulBnb4).decompose(matmul_bitsandbytes);
  r.define(op::microsoft::GatherBlockQuantized).decompose(gather_block_quantized);
}

}  // namespace plait
