// WriteCache: a key/value cache, lengthened with zeros to `length` steps along `axis` if it has
// fewer, in which each sample's new steps are written from its entry of `starts` on.
#pragma once

#include "ops/op_kit.h"

namespace plait {

Value write_cache(Builder& b, const Value& cache, const Value& steps, const Value& starts,
                  const Value& length, int axis);

/// The shape that a cache has once input 3, if there is one, has lengthened it. Checks input 2,
/// which has a number for each sample: those lie along the first axis that is not `axis`.
Dims written_cache_shape(const ShapeContext& c, const Dims& cache, const Dims& steps, int axis);
/// Throws unless `count` steps from `start` on lie in a cache of that length.
void require_steps_fit(int64_t start, int64_t count, int64_t length);

}  // namespace plait
