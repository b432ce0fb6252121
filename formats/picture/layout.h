// Placing boxes in rows, so that every arrow points down and passes between the boxes on its way.
#pragma once

#include <compare>
#include <vector>

namespace plait::picture {

/// Between boxes, by their indices. `from` is the smaller.
struct Arrow {
  int from, to;

  auto operator<=>(const Arrow&) const = default;
};

struct Point {
  double x, y;
};

struct Box {
  int row = 0;
  double width = 0, height = 0;
  /// The top left corner, which arrange() settles.
  Point corner = {};
};

struct Layout {
  double width = 0, height = 0;
  std::vector<Box> boxes;
  /// For each arrow, the points that it goes down through. Two that differ in x have no box
  /// between.
  std::vector<std::vector<Point>> routes;
};

/// A row for each box, such that arrows point down and are short.
std::vector<int> assign_rows(size_t box_count, const std::vector<Arrow>& arrows);
Layout arrange(std::vector<Box> boxes, const std::vector<Arrow>& arrows);

}  // namespace plait::picture
