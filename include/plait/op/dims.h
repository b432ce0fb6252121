// Reasoning about dimensions, symbolic or concrete.
#pragma once

#include <optional>
#include <span>

#include "plait/attributes.h"
#include "plait/op/check.h"
#include "plait/type.h"

namespace plait {

Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);

/// Whether a <= b whatever the symbols stand for. Symbols are sizes, so none is negative.
bool provably_le(const Dim& a, const Dim& b);
inline bool provably_less(const Dim& a, const Dim& b) {
  return provably_le(a + 1, b);
}
/// False only if the two must differ. Shape rules check with this, since they run again on
/// concrete shapes before any kernel does.
bool may_equal(const Dim& a, const Dim& b);
bool may_equal(const Dims& a, const Dims& b);
/// Of two dimensions that have to be equal, the one that says more.
Dim unify(const Dim& a, const Dim& b);

/// The size that two sizes broadcast to. Empty if they cannot.
std::optional<Dim> broadcast(const Dim& a, const Dim& b);
/// NumPy's broadcasting. Throws if the shapes cannot be broadcast.
Dims broadcast(const Dims& a, const Dims& b);

Dim product(std::span<const Dim> dims);
/// Throws if the product overflows or a size is negative.
int64_t product(std::span<const int64_t> sizes);
bool is_static(const Dims& dims);
/// Throws NotYetKnown unless every dimension is a number.
Shape to_shape(const Dims& dims);
Dims to_dims(std::span<const int64_t> shape);
/// Row-major strides, in elements.
Ints strides_of(std::span<const int64_t> shape);

/// The axis in [0, rank), where a negative one counts from the end. Throws if it is out of range.
int normalize_axis(int64_t axis, int64_t rank);
/// The same for a list, in which no axis may appear twice.
Ints normalize_axes(const Ints& axes, int64_t rank);

// Most messages show a shape, so the library compiles these once.
extern template std::string to_text(const Ints&);
extern template std::string to_text(const Dims&);

}  // namespace plait
