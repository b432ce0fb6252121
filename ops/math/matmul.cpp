// MatMul and Gemm.
#include <algorithm>

#include "ops/math/families.h"
#include "ops/math/matrix_product.h"
#include "ops/tensor/broadcasting.h"

namespace plait {
namespace {

/// The axes before the last two.
template <class Sizes>
Sizes batch_of(const Sizes& shape) {
  return {shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2)};
}

// A vector stands for a row on the left and for a column on the right, and that axis is dropped.
void matmul_shape(ShapeContext& c) {
  const Dims& a = c.shape(0);
  const Dims& b = c.shape(1);
  require(!a.empty() && !b.empty(), "cannot multiply scalars, got shapes {} and {}", a, b);
  const Dim& depth = b[b.size() == 1 ? 0 : b.size() - 2];
  require(may_equal(a.back(), depth), "cannot multiply {} by {}: the inner sizes {} and {} differ",
          a, b, a.back(), depth);
  Dims shape = broadcast(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  c.set_shape(0, std::move(shape));
}

/// y [rows, columns] = a [rows, depth] @ b [depth, columns].
template <class T>
void multiply_matrices(const T* a, const T* b, T* y, int64_t rows, int64_t depth, int64_t columns) {
  std::fill_n(y, rows * columns, 0);
  if constexpr (std::is_floating_point_v<T>) {
    add_product<T>(rows, columns, depth, {a, depth}, {b, columns}, y, columns);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < depth; ++k) {
        const T factor = a[i * depth + k];
        for (int64_t j = 0; j < columns; ++j) y[i * columns + j] += factor * b[k * columns + j];
      }
    }
  }
}

void matmul_kernel(KernelContext& c) {
  const Tensor& a = c.input(0);
  const Tensor& b = c.input(1);
  Tensor& y = c.output();
  const int64_t depth = a.dim(-1);
  const int64_t columns = b.rank() > 1 ? b.dim(-1) : 1;
  const int64_t all_rows = y.size() / columns;
  // Against a single matrix, the whole batch of `a` is one tall matrix.
  const bool is_batched = b.rank() > 2;
  const int64_t rows_of_a = a.rank() > 1 ? a.dim(-2) : 1;
  const int64_t rows = is_batched ? rows_of_a : all_rows;
  const Shape a_batch = is_batched ? batch_of(a.shape()) : Shape();
  const Shape b_batch = batch_of(b.shape());
  const Shape batch = to_shape(broadcast(to_dims(a_batch), to_dims(b_batch)));
  const StridedWalk walk(
      batch, {broadcast_strides(a_batch, batch.size()), broadcast_strides(b_batch, batch.size())});

  dispatch_numeric(y.dtype(), [&]<class T>() {
    // Threads divide the rows of all the products, so one may start or end inside a matrix.
    parallel_for(all_rows, depth * columns / 4 + 1, [&](int64_t begin, int64_t end) {
      walk.over(begin / rows, (end + rows - 1) / rows, [&](const StridedWalk::Run& run) {
        for (int64_t i = 0; i < run.count; ++i) {
          const int64_t top = (run.position + i) * rows;
          const int64_t first = std::max(begin, top);
          const int64_t last = std::min(end, top + rows);
          multiply_matrices(a.data<T>() + (run.at(0, i) * rows + first - top) * depth,
                            b.data<T>() + run.at(1, i) * depth * columns,
                            y.data<T>() + first * columns, last - first, depth, columns);
        }
      });
    });
  });
}

/// Swaps the last two axes.
Value transposed(Builder& b, const Value& x) {
  Ints order = first_axes(x.rank());
  std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return b.transpose(x, order);
}

/// Folds the batch into the rows.
Value as_rows(Builder& b, const Value& x) {
  return x.rank() == 2 ? x
                       : reshape_to(b, x, {product(batch_of(x.shape())) * x.dim(-2), x.dim(-1)});
}

enum Side { Left, Right };

/// The operand as it is multiplied: a vector becomes a row or a column.
Value as_matrices(Builder& b, const Value& x, Side side) {
  return x.rank() == 1 ? b.unsqueeze(x, {side == Left ? 0 : 1}) : x;
}

// dA = dY B^T and dB = A^T dY, each summed over the axes that it was broadcast along.
void matmul_gradient(Builder& b, GradContext& g) {
  const Value left = as_matrices(b, g.input(Left), Left);
  const Value right = as_matrices(b, g.input(Right), Right);
  Value dy = g.output_grad();
  if (right != g.input(Right)) dy = b.unsqueeze(dy, {-1});
  if (left != g.input(Left)) dy = b.unsqueeze(dy, {-2});
  const auto give = [&](Side side, const Value& operand, const Value& gradient) {
    const Value sum = unbroadcast(b, gradient, operand);
    g.set(side, operand == g.input(side) ? sum : reshape_like(b, sum, g.input(side)));
  };

  if (g.wants(Left)) give(Left, left, b.matmul(dy, transposed(b, right)));
  if (!g.wants(Right)) return;
  if (right.rank() == 2) {  // One product sums over the batch and the rows at once.
    give(Right, right, b.matmul(transposed(b, as_rows(b, left)), as_rows(b, dy)));
  } else {
    give(Right, right, b.matmul(transposed(b, left), dy));
  }
}

void gemm_shape(ShapeContext& c) {
  c.set_shape(0, {Dim::unknown(), Dim::unknown()});
  Dims a = c.shape(0);
  Dims b = c.shape(1);
  require(a.size() == 2 && b.size() == 2, "needs two matrices, got shapes {} and {}", a, b);
  if (c.attrs()[attr::transA]) std::swap(a[0], a[1]);
  if (c.attrs()[attr::transB]) std::swap(b[0], b[1]);
  require(may_equal(a[1], b[0]), "cannot multiply {} by {}: the inner sizes {} and {} differ", a, b,
          a[1], b[0]);
  const Dims shape = {a[0], b[1]};
  c.set_shape(0, shape);
  if (!c.has_input(2)) return;
  require(may_equal(broadcast(c.shape(2), shape), shape),
          "c has shape {}, which does not broadcast to the product's {}", c.shape(2), shape);
}

Results decompose_gemm(Builder& b, const OpCall& c) {
  const auto factor = [&](int i, AttributeHandle<bool> transposition) {
    const Value x = widen(b, c.input(i));
    return c.attrs[transposition] ? b.transpose(x, {1, 0}) : x;
  };
  const auto scaled = [&](const Value& x, double by) { return by == 1 ? x : b.scale(x, by); };
  const Value left = factor(0, attr::transA);
  Value y = scaled(b.matmul(left, factor(1, attr::transB)), c.attrs[attr::alpha]);
  // As in BLAS, c is not read if beta is 0: so a NaN in it does not spread.
  const double beta = c.attrs[attr::beta];
  if (c.input(2) && beta != 0) y = b.add(y, scaled(widen(b, c.input(2)), beta));
  return as_type(b, y, c.input(0).dtype());
}

}  // namespace

void register_matmul_ops(OpRegistry& r) {
  r.define(op::MatMul)
      .shape(matmul_shape)
      .kernel(matmul_kernel)
      .gradient(matmul_gradient)
      .with(Trait::Widened);
  r.define(op::Gemm).shape(gemm_shape).decompose(decompose_gemm);
}

}  // namespace plait
