#pragma once

#include <span>

#include "plait/op/shape_context.h"

namespace plait {

/// A ShapeContext, as made by whoever calls a shape rule.
struct ShapeCall : ShapeContext {
  /// An absent input is null.
  ShapeCall(const Attributes& attrs, std::span<const Fact* const> inputs, int captures,
            std::span<Fact> outputs)
      : ShapeContext(attrs, inputs, captures, outputs) {}

  static auto captures(const ShapeContext& c) { return c.inputs_.last(c.captures_); }
};

inline std::span<const Fact* const> captures_of(const ShapeContext& c) {
  return ShapeCall::captures(c);
}

}  // namespace plait
