// Lists of axes, and arithmetic on concrete sizes.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/attributes.h"

namespace plait {

/// The axes from `first` up to but without `last`.
inline Ints axes_between(int64_t first, int64_t last) {
  Ints axes;
  for (int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

inline Ints first_axes(int64_t count) {
  return axes_between(0, count);
}

/// result[i] = items[order[i]].
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& order) {
  std::vector<T> result;
  for (const int64_t axis : order) result.push_back(items[axis]);
  return result;
}

/// How many pieces of `piece` items it takes to hold `count`.
constexpr int64_t pieces_for(int64_t count, int64_t piece) {
  return (count + piece - 1) / piece;
}

}  // namespace plait
