#pragma once

#include <span>
#include <vector>

#include "plait/op/check.h"
#include "plait/op/dims.h"
#include "plait/op/fact.h"

namespace plait {

/// What a shape rule sees. The rule runs when a node is added, on symbolic shapes, and again on
/// concrete ones before the kernel does: so a kernel need not repeat the rule's checks.
///
/// Element types have been checked against the signature, and the outputs' are filled in from it
/// where it fixes them. A getter throws NotYetKnown for what is known only at run time; the
/// outputs then keep what has been set so far. So set element types first.
class ShapeContext {
 public:
  const Attributes& attrs() const { return attrs_; }

  /// Captures are not counted.
  int input_count() const { return static_cast<int>(inputs_.size()) - captures_; }
  bool has_input(int i) const { return i < input_count() && inputs_[i]; }
  const Fact& input(int i) const;

  DType dtype(int i) const { return input(i).dtype; }
  const Dims& shape(int i) const;
  int rank(int i) const { return static_cast<int>(shape(i).size()); }
  bool knows_value(int i) const { return input(i).value.has_value(); }
  const Tensor& value(int i) const;
  /// The value's elements, converted.
  Ints ints(int i) const;
  Floats floats(int i) const;
  /// An integer input's elements as expressions, with Dim::unknown() for those not known.
  Dims elements(int i) const;

  int output_count() const { return static_cast<int>(outputs_.size()); }
  Fact& output(int i = 0) { return outputs_[i]; }
  /// These ignore an optional output that the node does not have.
  void set_shape(int i, Dims shape);
  void set_dtype(int i, DType dtype);

 private:
  friend struct ShapeCall;
  ShapeContext(const Attributes& attrs, std::span<const Fact* const> inputs, int captures,
               std::span<Fact> outputs)
      : attrs_(attrs), inputs_(inputs), captures_(captures), outputs_(outputs) {}

  const Attributes& attrs_;
  std::span<const Fact* const> inputs_;
  int captures_;
  std::span<Fact> outputs_;
};

/// The shape rule of an op whose output 0 is shaped like its input 0.
void same_shape(ShapeContext& c);

}  // namespace plait
