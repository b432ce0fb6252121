// Small pieces that the decompositions and gradients of this folder share.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "ops/op_kit.h"

namespace plait {

/// Sets the gradient of input i, if it is wanted, from one that may be of a wider type.
void set_narrowed(Builder& b, GradContext& g, int i, const Value& gradient);

/// All axes but axis 1, which holds the channels.
Ints axes_but_channels(int rank);
/// A vector [C] as [C, 1, ...], which broadcasts along axis 1 of a tensor of that rank.
Value per_channel(Builder& b, const Value& vector, int rank);
/// The sum of x [N, C, ...] for each channel.
Value channel_sums(Builder& b, const Value& x);

/// A size that may be symbolic, as a scalar of the given type.
Value size_as(Builder& b, const Dim& size, DType dtype);
/// 0, 1, ..., count - 1.
Value positions(Builder& b, const Dim& count, DType dtype = DType::Int64);
Value filled(Builder& b, const Dims& shape, double number, DType dtype);

/// The elements of a vector of sizes, which may be symbolic. Throws NotYetKnown if one is open.
Dims known_sizes(const Value& sizes);
Value swap_axes(Builder& b, const Value& x, int64_t first, int64_t second);
/// x[begin:end] along an axis.
Value slice_axis(Builder& b, const Value& x, int64_t axis, const Dim& begin, const Dim& end);
/// x[index] along an axis, which is removed.
Value pick(Builder& b, const Value& x, int64_t axis, int64_t index);
/// The least and the greatest value of an integer type that a float64 can hold.
std::pair<double, double> integer_limits(DType dtype);

/// |x| to the power of p, and its inverse for x >= 0, whose gradient at 0 is taken to be 0.
Value abs_power(Builder& b, const Value& x, int64_t p);
Value root(Builder& b, const Value& x, int64_t p);

// For shape rules.

/// Checks the shape of an input, if it is present.
void require_shape(const ShapeContext& c, int input, std::string_view name, const Dims& expected);
/// The shape of an input that must have the given rank.
const Dims& shape_of_rank(const ShapeContext& c, int input, std::string_view name, int rank);
/// Checks that an input, if it is present, broadcasts to `target` without enlarging it.
void require_broadcasts_to(const ShapeContext& c, int input, std::string_view name,
                           const Dims& target);
/// The position of a text attribute's value among those allowed.
int choice(const Attributes& attrs, AttributeHandle<std::string> name,
           std::initializer_list<std::string_view> allowed);

}  // namespace plait
