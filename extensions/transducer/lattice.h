// The sums over all alignments of one sequence, in the log domain. The CPU and CUDA visit the
// cells in different orders, and share what is done at each.
#pragma once

#include <cmath>
#include <limits>

#include "transducer/extent.h"

namespace plait::transducer {

/// A valid cell. These are doubles whatever the logits are: alpha and beta grow with the length of
/// the sequence, and the gradient comes from a small difference between them.
struct LatticeCell {
  /// The log-probabilities of going on to the next frame, and to the next label.
  double blank, emit;
  /// The log-probabilities of getting here from the start, and to the end from here.
  double alpha, beta;
};

/// The probabilities that an alignment leaves a cell by each of its two edges.
struct Exits {
  double blank, emit;
};

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// log(exp(a) + exp(b)).
TRANSDUCER_INLINE double log_add(double a, double b) {
  const double high = a < b ? b : a, low = a < b ? a : b;
  return low == kImpossible ? high : high + std::log1p(std::exp(low - high));
}

// Below, `lattice` holds the valid cells of the whole batch.

/// The log-probabilities of getting to the end from a cell, by each of its edges. The end lies one
/// blank beyond the last cell.
TRANSDUCER_INLINE Exits ways_on(const Extent& sequence, const LatticeCell* lattice, int64_t t,
                                int64_t u) {
  const LatticeCell* cell = lattice + sequence.index(t, u);
  const bool last_frame = t + 1 == sequence.frames, last_label = u + 1 == sequence.width;
  const double beyond_last_frame = last_label ? 0 : kImpossible;
  const double after_blank = last_frame ? beyond_last_frame : cell[sequence.width].beta;
  return {cell->blank + after_blank, last_label ? kImpossible : cell->emit + cell[1].beta};
}

/// Needs the alpha of (t - 1, u) and of (t, u - 1).
TRANSDUCER_INLINE void find_alpha(const Extent& sequence, LatticeCell* lattice, int64_t t,
                                  int64_t u) {
  LatticeCell* cell = lattice + sequence.index(t, u);
  const int64_t width = sequence.width;
  const double by_blank = t > 0 ? cell[-width].alpha + cell[-width].blank : kImpossible;
  const double by_emit = u > 0 ? cell[-1].alpha + cell[-1].emit : kImpossible;
  cell->alpha = t + u == 0 ? 0 : log_add(by_blank, by_emit);
}

/// Needs the beta of (t + 1, u) and of (t, u + 1).
TRANSDUCER_INLINE void find_beta(const Extent& sequence, LatticeCell* lattice, int64_t t,
                                 int64_t u) {
  const Exits ways = ways_on(sequence, lattice, t, u);
  lattice[sequence.index(t, u)].beta = log_add(ways.blank, ways.emit);
}

TRANSDUCER_INLINE Exits exits_of(const Extent& sequence, const LatticeCell* lattice,
                                 const Cell& cell) {
  const Exits ways = ways_on(sequence, lattice, cell.t, cell.u);
  const double arrival = lattice[cell.index].alpha - lattice[sequence.start].beta;
  return {std::exp(arrival + ways.blank), std::exp(arrival + ways.emit)};
}

}  // namespace plait::transducer
