// The calls of cuBLAS and cuBLASLt. Matrices are row-major here.
#pragma once

#include "patterns/fusion/map_op.h"
#include "runtime/cuda/axes.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {

/// A stack of products alpha * [rows, depth] @ [depth, columns].
struct Products {
  int64_t rows = 0, depth = 0, columns = 0;
  bool transposes_a = false, transposes_b = false;
  double alpha = 1;
  Axes batch{2};
};

bool cublas_has(DType dtype);
/// Floats, or int8 with int32 results. For those, b is transposed and sizes are multiples of 4.
void multiply_on_cublas(const Products& p, const Tensor& a, const Tensor& b, Tensor& y, bool tf32);

/// One product with its epilogue, as a single kernel of cuBLASLt.
class FusedProduct {
 public:
  /// The bias and the residual have y's type, and either may be an empty Tensor.
  struct Operands {
    Tensor a, b, bias, residual, y;
  };
  static bool applies(MapOp activation);

  FusedProduct(const Products& p, const Operands& operands, MapOp activation, bool tf32);
  /// False if cuBLASLt has no kernel for it, or an operand is not aligned as that needs.
  bool run(const Operands& operands) const;

 private:
  struct Plan;
  std::shared_ptr<Plan> plan_;
};

}  // namespace plait::cuda
