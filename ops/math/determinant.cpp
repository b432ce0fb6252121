// Det; Cofactors, its derivative; and Inverse.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/LU>
#include <cmath>
#include <optional>

#include "base/parallel.h"
#include "ops/math/families.h"

namespace plait {
namespace {

// Eigen reads a row-major matrix as its transpose, which has the same determinant, and the
// transposed cofactors and inverse.
using Matrix = Eigen::MatrixXd;
using Factorization = Eigen::PartialPivLU<Matrix>;

void determinant(const Matrix& matrix, double* y) {
  *y = matrix.size() == 0 ? 1 : Factorization(matrix).determinant();
}

/// det(A) A^-T, unless A is singular.
std::optional<Matrix> cofactors_by_inverse(const Matrix& matrix) {
  const Factorization factors(matrix);
  if (factors.determinant() == 0) return std::nullopt;
  const Matrix inverse = factors.inverse();
  return factors.determinant() * inverse.transpose();
}

/// The cofactors are affine in any one element, so they are the mean of those with it raised and
/// lowered. At the last pivot of full pivoting, that makes a matrix of rank n - 1 invertible. At
/// any lower rank, they are all zero.
Matrix singular_cofactors(const Matrix& matrix) {
  const int64_t last = matrix.rows() - 1;
  const double largest = matrix.cwiseAbs().maxCoeff();
  const double scale = largest > 0 ? largest : 1;
  const Eigen::FullPivLU<Matrix> pivoted(matrix);
  const Eigen::PermutationMatrix<Eigen::Dynamic> rows = pivoted.permutationP().inverse();
  Matrix sum = Matrix::Zero(matrix.rows(), matrix.cols());
  for (const double change : {1, -1}) {
    Matrix changed = matrix / scale;
    changed(rows.indices()[last], pivoted.permutationQ().indices()[last]) += change;
    const std::optional<Matrix> term = cofactors_by_inverse(changed);
    if (!term) return sum.setZero();
    sum += *term;
  }
  return sum * (std::pow(scale, last) / 2);
}

/// Cofactor (i, j) is the derivative of the determinant by element (i, j).
void cofactors(const Matrix& matrix, double* y) {
  const std::optional<Matrix> regular = cofactors_by_inverse(matrix);
  Matrix::Map(y, matrix.rows(), matrix.cols()) = regular ? *regular : singular_cofactors(matrix);
}

/// A singular matrix gives infinities and NaNs.
void invert(const Matrix& matrix, double* y) {
  if (matrix.size() == 0) return;
  Matrix::Map(y, matrix.rows(), matrix.cols()) = Factorization(matrix).inverse();
}

const Dims& square_matrices(const ShapeContext& c) {
  const Dims& shape = c.shape(0);
  require(shape.size() >= 2 && may_equal(shape.back(), shape[shape.size() - 2]),
          "needs square matrices, got shape {}", shape);
  return shape;
}

void det_shape(ShapeContext& c) {
  const Dims& shape = square_matrices(c);
  c.set_shape(0, Dims(shape.begin(), shape.end() - 2));
}

/// Calls f(matrix, its result) for each matrix of the input, in float64.
void for_each_matrix(KernelContext& c, void (*f)(const Matrix&, double*)) {
  const Tensor x = c.input(0).astype(DType::Float64);
  Tensor y = Tensor::uninitialized(DType::Float64, c.output().shape());
  const int64_t size = x.dim(-1);
  const int64_t count = product(std::span(x.shape()).first(x.rank() - 2));
  parallel_for(count, size * size * size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      f(Matrix::Map(x.data<double>() + i * size * size, size, size),
        y.data<double>() + i * (y.size() / count));
  });
  convert(y, c.output());
}

void det_gradient(Builder& b, GradContext& g) {
  g.set(0, b.unsqueeze(g.output_grad(), {-2, -1}) * b.op(op::Cofactors, {g.input(0)}));
}

// dY = -Y dX Y
void inverse_gradient(Builder& b, GradContext& g) {
  Ints order = first_axes(g.output().rank());
  std::swap(order.back(), order[order.size() - 2]);
  const Value transposed = b.transpose(g.output(), order);
  g.set(0, -b.matmul(b.matmul(transposed, g.output_grad()), transposed));
}

// Cofactor (i, j) is the determinant of x with unit vector j as its row i.
Results decompose_cofactors(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Value indices = b.range(0, b.gather(b.shape(x), -1), 1);
  const Value identity = b.equal(b.unsqueeze(indices, {1}), indices);
  const Value is_row_i = b.unsqueeze(identity, {1, 3});
  const Value unit_j = b.cast(b.unsqueeze(identity, {0, 2}), x.dtype());
  return b.det(b.where(is_row_i, unit_j, b.unsqueeze(x, {-4, -3})));
}

}  // namespace

void register_determinant_ops(OpRegistry& r) {
  r.define(op::Det)
      .shape(det_shape)
      .kernel([](KernelContext& c) { for_each_matrix(c, determinant); })
      .gradient(det_gradient);
  r.define(op::Cofactors)
      .shape([](ShapeContext& c) { c.set_shape(0, square_matrices(c)); })
      .kernel([](KernelContext& c) { for_each_matrix(c, cofactors); })
      .decompose(decompose_cofactors);
  r.define(op::microsoft::Inverse)
      .shape([](ShapeContext& c) { c.set_shape(0, square_matrices(c)); })
      .kernel([](KernelContext& c) { for_each_matrix(c, invert); })
      .gradient(inverse_gradient);
}

}  // namespace plait
