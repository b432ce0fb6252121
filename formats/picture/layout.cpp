// Sugiyama's method: an arrow gets a lane in each row that it crosses, each row is sorted by where
// its neighbours are, and then each item moves as near to its neighbours as the others let it.
#include "formats/picture/layout.h"

#include <algorithm>
#include <ranges>

namespace plait::picture {
namespace {

constexpr double kRowGap = 24, kBoxGap = 20, kLaneGap = 10;
// A lane gives way to a box, so that chains of boxes stay straight.
constexpr double kLaneWeight = 1e-4;
constexpr int kSweeps = 4;

// A box, or a lane.
struct Item {
  int row;
  double width = 0;
  bool is_lane = false;
  std::vector<int> above, below;
  /// Its place in the row while rows are sorted, and later its centre.
  double x = 0;
};

using Row = std::vector<int>;
using Side = std::vector<int> Item::*;

class Arranger {
 public:
  Arranger(std::vector<Box> boxes, const std::vector<Arrow>& arrows)
      : boxes_(std::move(boxes)), arrows_(arrows), lanes_(boxes_.size()) {
    for (const Box& box : boxes_) add_item({box.row, box.width});
    for (const Arrow& arrow : arrows_) link(lead_down(arrow), arrow.to);
  }

  Layout arrange() {
    for (const Row& row : rows_) number(row);
    sweep(&Arranger::sort);
    for (Item& item : items_) item.x = 0;
    sweep(&Arranger::place);

    Layout layout;
    layout.width = align_left();
    layout.height = stack_rows();
    for (size_t i = 0; i < boxes_.size(); ++i) {
      boxes_[i].corner = {items_[i].x - boxes_[i].width / 2, tops_[boxes_[i].row]};
    }
    for (const Arrow& arrow : arrows_) layout.routes.push_back(route(arrow));
    layout.boxes = std::move(boxes_);
    return layout;
  }

 private:
  int add_item(Item item) {
    if (item.row >= std::ssize(rows_)) rows_.resize(item.row + 1);
    const int index = static_cast<int>(items_.size());
    rows_[item.row].push_back(index);
    items_.push_back(std::move(item));
    return index;
  }

  void link(int upper, int lower) {
    items_[upper].below.push_back(lower);
    items_[lower].above.push_back(upper);
  }

  int rows_crossed(const Arrow& arrow) const {
    return boxes_[arrow.to].row - boxes_[arrow.from].row - 1;
  }

  // The arrow's item in the row above its head. The arrows from one box share their lanes.
  int lead_down(const Arrow& arrow) {
    std::vector<int>& lanes = lanes_[arrow.from];
    const int count = rows_crossed(arrow);
    while (std::ssize(lanes) < count) {
      const int upper = lanes.empty() ? arrow.from : lanes.back();
      lanes.push_back(add_item({.row = items_[upper].row + 1, .is_lane = true}));
      link(upper, lanes.back());
    }
    return count == 0 ? arrow.from : lanes[count - 1];
  }

  // Goes down and up the rows a few times, and ends by going down.
  void sweep(void (Arranger::*settle)(Row&, Side)) {
    for (Row& row : rows_) (this->*settle)(row, &Item::above);
    for (int i = 0; i < kSweeps; ++i) {
      for (Row& row : std::views::reverse(rows_)) (this->*settle)(row, &Item::below);
      for (Row& row : rows_) (this->*settle)(row, &Item::above);
    }
  }

  void number(const Row& row) {
    const double middle = (static_cast<double>(row.size()) - 1) / 2;
    for (size_t i = 0; i < row.size(); ++i) items_[row[i]].x = static_cast<double>(i) - middle;
  }

  // The mean x of the neighbours on one side, where a lane counts as `lane_weight` of a box.
  double centre_of_neighbours(const Item& item, Side side, double lane_weight) const {
    double sum = 0, total = 0;
    for (const int neighbour : item.*side) {
      const double weight = items_[neighbour].is_lane ? lane_weight : 1;
      sum += weight * items_[neighbour].x;
      total += weight;
    }
    return total > 0 ? sum / total : item.x;
  }

  void sort(Row& row, Side side) {
    for (const int i : row) items_[i].x = centre_of_neighbours(items_[i], side, 1);
    std::ranges::stable_sort(row, {}, [&](int i) { return items_[i].x; });
    number(row);
  }

  double wish(const Item& item, Side side, bool is_only_box) const {
    if (item.is_lane) return centre_of_neighbours(item, side, 1 / kLaneWeight);
    // Where branches meet, the graph returns to the middle. Else it would drift, block by block.
    if (is_only_box && (item.*side).size() > 1) return 0;
    return centre_of_neighbours(item, side, kLaneWeight);
  }

  static double spacing(const Item& left, const Item& right) {
    return (left.width + right.width) / 2 + (left.is_lane || right.is_lane ? kLaneGap : kBoxGap);
  }

  // The least squares fit to the wishes that keeps the order and the gaps: items that would
  // overlap are pooled, and move as one.
  void place(Row& row, Side side) {
    struct Pool {
      size_t first;
      double weight, shift;
    };
    const auto box_count = std::ranges::count_if(row, [&](int i) { return !items_[i].is_lane; });
    std::vector<Pool> pools;
    std::vector<double> offsets(row.size());
    for (size_t i = 0; i < row.size(); ++i) {
      const Item& item = items_[row[i]];
      if (i > 0) offsets[i] = offsets[i - 1] + spacing(items_[row[i - 1]], item);
      Pool pool{i, item.is_lane ? kLaneWeight : 1, wish(item, side, box_count == 1) - offsets[i]};
      for (; !pools.empty() && pools.back().shift >= pool.shift; pools.pop_back()) {
        const Pool& left = pools.back();
        const double weight = left.weight + pool.weight;
        pool = {left.first, weight, (left.weight * left.shift + pool.weight * pool.shift) / weight};
      }
      pools.push_back(pool);
    }
    for (size_t i = row.size(); i-- > 0;) {
      items_[row[i]].x = pools.back().shift + offsets[i];
      if (pools.back().first == i) pools.pop_back();
    }
  }

  // Returns the width.
  double align_left() {
    if (items_.empty()) return 0;
    double left = items_[0].x, right = left;
    for (const Item& item : items_) {
      left = std::min(left, item.x - item.width / 2);
      right = std::max(right, item.x + item.width / 2);
    }
    for (Item& item : items_) item.x -= left;
    return right - left;
  }

  // Returns the height.
  double stack_rows() {
    double y = 0;
    for (const Row& row : rows_) {
      double height = 0;
      for (const int i : row) {
        if (!items_[i].is_lane) height = std::max(height, boxes_[i].height);
      }
      tops_.push_back(bottoms_.empty() ? 0 : y + kRowGap);
      y = bottoms_.emplace_back(tops_.back() + height);
    }
    return y;
  }

  // An arrow meets a box in the middle half of its edge, as near to `x` as that allows.
  double meeting_point(int box, double x) const {
    const Item& item = items_[box];
    return std::clamp(x, item.x - item.width / 4, item.x + item.width / 4);
  }

  std::vector<Point> route(const Arrow& arrow) const {
    const Box &tail = boxes_[arrow.from], &head = boxes_[arrow.to];
    const auto lanes = lanes_[arrow.from] | std::views::take(rows_crossed(arrow));
    const double start = meeting_point(arrow.from, items_[lanes.empty() ? arrow.to : lanes[0]].x);
    std::vector<Point> points{{start, tail.corner.y + tail.height}, {start, bottoms_[tail.row]}};
    for (const int lane : lanes) {
      const Item& item = items_[lane];
      points.push_back({item.x, tops_[item.row]});
      points.push_back({item.x, bottoms_[item.row]});
    }
    points.push_back({meeting_point(arrow.to, points.back().x), head.corner.y});
    return points;
  }

  std::vector<Box> boxes_;
  const std::vector<Arrow>& arrows_;
  /// The boxes come first.
  std::vector<Item> items_;
  /// For each box, its lane in each row below it.
  std::vector<std::vector<int>> lanes_;
  std::vector<Row> rows_;
  std::vector<double> tops_, bottoms_;
};

}  // namespace

std::vector<int> assign_rows(size_t box_count, const std::vector<Arrow>& arrows) {
  std::vector<std::vector<int>> heads(box_count);
  std::vector<size_t> tail_counts(box_count);
  for (const Arrow& arrow : arrows) {
    heads[arrow.from].push_back(arrow.to);
    ++tail_counts[arrow.to];
  }
  std::vector<int> rows(box_count);
  for (size_t box = 0; box < box_count; ++box) {
    for (const int head : heads[box]) rows[head] = std::max(rows[head], rows[box] + 1);
  }
  // Each box is now as high as it can be. It sinks to its first use, unless that would lengthen
  // more arrows than it shortens. Side branches then lie beside what they join, and rows stay
  // narrow.
  for (size_t box = box_count; box-- > 0;) {
    if (heads[box].empty() || tail_counts[box] > heads[box].size()) continue;
    rows[box] = rows[std::ranges::min(heads[box], {}, [&](int head) { return rows[head]; })] - 1;
  }
  return rows;
}

Layout arrange(std::vector<Box> boxes, const std::vector<Arrow>& arrows) {
  return Arranger(std::move(boxes), arrows).arrange();
}

}  // namespace plait::picture
