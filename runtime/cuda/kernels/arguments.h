// What each precompiled kernel takes, and the function that launches it on a stream.
#pragma once

#include <cuda_runtime_api.h>

#include "runtime/cuda/kernels/grids.h"

namespace plait::cuda::kernels {

constexpr int kStridedAxes = 24;

/// A view of one tensor. The innermost axis is first.
struct Strides {
  Index count;
  int rank;
  Index sizes[kStridedAxes];
  Index strides[kStridedAxes];
};

/// The first thing that a kernel of a queue has found wrong with its data.
struct Fault {
  /// 0 while there is none.
  unsigned long long site;
  Index values[4];
};

struct FaultSite {
  Fault* fault;
  unsigned long long number;
};

enum class Combine { Last, Sum, Product, Max, Min, SumOfSquares };

// map.cu

cudaError_t launch(const Map& map, cudaStream_t stream);

// movement.cu

/// Stands for the offset of an index that is out of range. Nothing is read or written there.
constexpr Index kNowhere = -1;

/// Operand 0 of the walk is the source, and operand 1 the target.
struct Copy {
  Walk walk;
  int width;
  /// If it is null, every element is `literal`.
  const void* from;
  Bits literal;
  void* to;
  /// Offsets that are known only on the device. Either may be null.
  const Index* from_offset;
  const Index* to_offset;
};
cudaError_t launch(const Copy& copy, cudaStream_t stream);

constexpr int kMaxTuple = 16;

/// Checks tuples of indices, and turns each into an offset. A fault holds the first wrong index,
/// and the axis, limit and extent of its component.
struct Locate {
  struct Component {
    Index limit;
    Index stride;
    Index axis;
    Index extent;
  };
  Array indices;
  /// For each tuple, what is added to its offset.
  Strides base;
  int depth;
  Component components[kMaxTuple];
  /// Whether a negative index counts from the end.
  bool wraps;
  Index* offsets;
  FaultSite site;
};
cudaError_t launch(const Locate& locate, cudaStream_t stream);

/// y[outer, item, i] = x[outer * outer_stride + offsets[item] * unit + i], for y's `lines`.
struct Gather {
  Array x;
  const Index* offsets;
  Index unit;
  Index outer_stride;
  Lines lines;
  void* y;
};
cudaError_t launch(const Gather& gather, cudaStream_t stream);

/// Combines runs of `run` updates into y. The offsets are sorted, and `order` says whose each is,
/// so one thread applies all the updates of an element, in the order that the CPU does.
struct Scatter {
  Array y;
  void* updates;
  const Index* offsets;
  const Index* order;
  Index items;
  Index run;
  Combine combine;
};
cudaError_t launch(const Scatter& scatter, cudaStream_t stream);

/// For x [first, second, inner], of which one axis is the batch and the other time.
struct ReverseSequences {
  Array x;
  void* y;
  const Index* lengths;
  Lines shape;
  bool time_is_first;
};
cudaError_t launch(const ReverseSequences& reverse, cudaStream_t stream);

/// y[i] = start + i * delta, where both are of y's type.
struct Range {
  Array y;
  Index count;
  Bits start;
  Bits delta;
};
cudaError_t launch(const Range& range, cudaStream_t stream);

// reductions.cu

/// Each result is cut into `parts` partial ones, which makes y [parts, kept].
struct Reduce {
  Array x;
  Array y;
  Strides kept;
  Strides reduced;
  Combine combine;
  Index parts;
  int lanes;
};
cudaError_t launch(const Reduce& reduce, cudaStream_t stream);

struct FindExtreme {
  Array x;
  Lines lines;
  bool largest;
  bool last;
  Index* indices;
};
cudaError_t launch(const FindExtreme& find, cudaStream_t stream);

struct Accumulate {
  Array x;
  Array y;
  Lines lines;
  Combine combine;
  bool exclusive;
  bool reverse;
};
cudaError_t launch(const Accumulate& accumulate, cudaStream_t stream);

// rows.cu

/// With `dy`, the gradient, for which x is the output of the forward op.
struct Softmax {
  Array x;
  Array dy;
  Array result;
  Lines lines;
  bool logarithm;
};
cudaError_t launch(const Softmax& softmax, cudaStream_t stream);

/// An array whose data is null is absent. With `dy`, the result is the gradient of x, and `terms`
/// gets what the gradient of the scale is the sum of.
struct LayerNorm {
  Array x;
  Array scale;
  Array bias;
  Array dy;
  Array result;
  Array mean;
  Array inverse_deviation;
  Array terms;
  Index rows;
  Index width;
  double epsilon;
  bool centered;
};
cudaError_t launch(const LayerNorm& norm, cudaStream_t stream);

// moments.cu

/// Along the middle axis of `lines` lie the channels. `moments` gets a row each for the mean of x,
/// its variance, and if dy is given, its mean and its covariance with x.
struct Moments {
  static constexpr int kCount = 4;
  Array x;
  Array dy;
  Lines lines;
  /// A channel's sums are cut into parts, each for so many threads.
  Index parts;
  int part_lanes;
  /// Scratch memory, of [parts, channels, kCount].
  double* partials;
  Array moments;
};
cudaError_t launch(const Moments& moments, cudaStream_t stream);

// attention.cu

/// [samples, heads, rows, columns], by its strides. The data is null if it is absent.
struct Matrices {
  Array array;
  Index sample;
  Index head;
  Index row;
  Index column;
};

constexpr int kDeepestHead = 128;
/// How many queries, or keys, a block takes.
constexpr int kAttentionRows = 64;

PLAIT_HOST_DEVICE constexpr int blocks_for(int rows) {
  return (rows + kAttentionRows - 1) / kAttentionRows;
}

/// As in ops/nn/fused_attention.h. The rows of q, k, v and dy are dense, and start at multiples of
/// 4 elements from 16-byte boundaries. Offsets and lengths are the same for all heads.
struct Attention {
  /// A weight is exp(score - shift) * factor. A log-sum-exp would lose the factor to a large mask.
  struct Weighting {
    float shift;
    float factor;
  };

  PLAIT_HOST_DEVICE Index heads() const { return samples * key_heads; }
  PLAIT_HOST_DEVICE int rows() const { return queries * sharing; }
  PLAIT_HOST_DEVICE Index partial_size() const { return 2 + value_depth; }

  Matrices q, k, v, bias, keep, offsets, lengths, sink, y;
  Matrices dy, dq, dk, dv;
  Index samples;
  Index key_heads;
  /// How many heads of q share one of k.
  int sharing;
  int queries;
  int keys;
  int depth;
  int value_depth;
  Index window;
  float scale;
  float fill;
  float softcap;
  bool nan_to_zero;
  bool masked_to_zero;
  /// Otherwise the products round their operands to TF32.
  bool is_exact;
  bool is_gradient;
  /// For each row. The forward pass writes them, and the gradient reads them.
  Weighting* weightings;
  /// Among how many blocks a row's keys are shared out.
  int parts;
  /// Scratch memory: for each row and part, its sums, its greatest score and its total.
  float* partials;
  /// The gradient's scratch memory, of a number for each row.
  float* means;
};
cudaError_t launch(const Attention& attention, cudaStream_t stream);

// ordering.cu

/// Keys that sort as the elements do, NaN last. Item n is element n % size of line n / size,
/// counted from `first_line`.
struct SortKeys {
  Array x;
  Lines lines;
  Index first_line;
  const Index* items;
  Index count;
  bool descending;
  Bits* keys;
};
cudaError_t launch(const SortKeys& keys, cudaStream_t stream);

/// The first k of each line's sorted items.
struct TakeFirst {
  Array x;
  Lines lines;
  const Index* items;
  Index k;
  void* values;
  Index* indices;
};
cudaError_t launch(const TakeFirst& take, cudaStream_t stream);

/// Lists i / stride % size for each i at which a running count rises.
struct ListRises {
  const Index* totals;
  Index count;
  Index stride;
  Index size;
  Index* list;
};
cudaError_t launch(const ListRises& rises, cudaStream_t stream);

/// 1 for each of the sorted slices that differs from the one before, else 0.
struct MarkDistinct {
  Array x;
  Lines lines;
  const Index* slices;
  Index* marks;
};
cudaError_t launch(const MarkDistinct& mark, cudaStream_t stream);

/// Describes the groups of equal slices, which begin at `starts`, in the given order.
struct DescribeGroups {
  const Index* slices;
  Index slice_count;
  const Index* starts;
  const Index* order;
  Index groups;
  Index* firsts;
  Index* inverse;
  Index* counts;
};
cudaError_t launch(const DescribeGroups& groups, cudaStream_t stream);

struct Bucketize {
  Array x;
  Index count;
  Array boundaries;
  Index boundary_count;
  bool right;
  Index* buckets;
};
cudaError_t launch(const Bucketize& bucketize, cudaStream_t stream);

// pools.cu and windows.cu

constexpr int kSpatialAxes = 8;

/// As in ops/nn/window.h. The innermost axis is first.
struct Window {
  struct Axis {
    Index input;
    Index output;
    Index kernel;
    Index stride;
    Index dilation;
    Index pad_begin;
    Index pad_end;
  };
  int rank;
  Axis axes[kSpatialAxes];
  /// The products over all axes.
  Index inputs;
  Index outputs;
  Index taps;
};

/// Of [planes, pixels, channels], where there is one channel unless they are last.
struct Pool {
  enum Kind { Max, Average, AverageWithPads };
  Kind kind;
  Array x;
  Array y;
  Index planes;
  Index channels;
  Window window;
  /// May be null.
  Index* indices;
  bool column_major;
};
cudaError_t launch(const Pool& pool, cudaStream_t stream);

/// Gives each element of dx the sum of dy over the windows whose maximum it is.
struct Unpool {
  Array dy;
  const Index* indices;
  Array dx;
  Index planes;
  Index channels;
  Window window;
};
cudaError_t launch(const Unpool& unpool, cudaStream_t stream);

/// The three products of a convolution's x, w and y, by the one that is computed.
enum class Unknown { X, W, Y };

/// For the geometries that cuDNN does not take.
struct Convolve {
  Unknown unknown;
  Array x;
  Array w;
  Array y;
  Index batch;
  Index groups;
  /// In each group.
  Index channels;
  Index filters;
  Window window;
};
cudaError_t launch(const Convolve& convolve, cudaStream_t stream);

/// Multiplies each line of x by a sparse matrix, whose row i has the entries from starts[i] on.
struct Resample {
  Array x;
  Index inputs;
  Array y;
  Lines lines;
  const Index* starts;
  const Index* sources;
  const double* weights;
};
cudaError_t launch(const Resample& resample, cudaStream_t stream);

// regions.cu

/// A fault holds whether it is the region's size rather than its sample, and then that size's bits
/// as a double, or else the sample and the batch.
struct AlignRegions {
  Array x;
  Array corners;
  Array samples;
  Array y;
  Index regions;
  Index batch;
  Index channels;
  /// Rows, then columns.
  Index sizes[2];
  Index bins[2];
  Index samples_per_bin;
  Index most_samples;
  double scale;
  bool takes_max;
  bool half_pixel;
  FaultSite site;
};
cudaError_t launch(const AlignRegions& align, cudaStream_t stream);

// ctc.cu

/// The lattices of connectionist temporal classification, for x [steps, batch, classes]. A fault
/// holds a Mistake, the number that is wrong, and its limit.
struct Lattices {
  enum Mistake { InputLength, TargetLength, Target };
  Array x;
  Array targets;
  Array input_lengths;
  Array target_lengths;
  Index steps;
  Index batch;
  Index classes;
  /// For each sample's targets.
  Index room;
  Index blank;
  /// Scratch memory, of [batch, steps + 3, 2 * room + 1].
  double* tables;
  /// One of these is absent. The occupancy is added to.
  Array likelihood;
  Array occupancy;
  FaultSite site;
};
cudaError_t launch(const Lattices& lattices, cudaStream_t stream);

// numerics.cu

/// The products of integer matrices. The operands of `batch` are a and b.
struct MultiplyIntegers {
  Array a;
  Array b;
  Array y;
  Walk batch;
  Index rows;
  Index depth;
  Index columns;
};
cudaError_t launch(const MultiplyIntegers& multiply, cudaStream_t stream);

/// Overwrites the matrices with their factors.
struct Determinants {
  double* matrices;
  Index count;
  Index size;
  Array y;
};
cudaError_t launch(const Determinants& determinants, cudaStream_t stream);

/// The lines count samples, each of which is `parts` numbers.
struct Fourier {
  struct Signal {
    Array data;
    Lines lines;
    Index parts;
  };
  Signal x;
  Signal y;
  Index length;
  bool inverse;
  /// Whether x is the first half of a real signal's spectrum.
  bool half_spectrum;
};
cudaError_t launch(const Fourier& fourier, cudaStream_t stream);

/// Column j of y is the triangle on corners j, j + 1 and j + 2.
struct Triangles {
  const Index* corners;
  Index rows;
  Index columns;
  Array y;
};
cudaError_t launch(const Triangles& triangles, cudaStream_t stream);

// blocks.cu

/// The weights of MatMulNBits: `columns` rows of `depth` numbers, in `blocks` blocks each.
struct BlockWeights {
  const unsigned char* packed;
  Array scales;
  /// Floats, bytes that are packed as the weights are, or null for the middle of the range.
  Array zeros;
  Index columns;
  Index depth;
  Index blocks;
  int block_size;
  int bits;
};

/// y is [columns, depth].
struct Dequantize {
  BlockWeights w;
  Array y;
};
cudaError_t launch(const Dequantize& dequantize, cudaStream_t stream);

constexpr int kMostBlockRows = 4;

/// y = a @ w^T for at most so many rows, with each weight read once.
struct MultiplyBlocks {
  BlockWeights w;
  Array a;
  Array y;
  int rows;
};
cudaError_t launch(const MultiplyBlocks& multiply, cudaStream_t stream);

// random.cu

/// The numbers of plait's RandomStream.
struct Draw {
  enum Kind { Uniform, Normal, Bernoulli, Multinomial };
  Kind kind;
  Bits seed;
  /// Which run of the node this is. `key` takes its place, unless it is null.
  Bits run;
  const Index* key;
  Array y;
  Index count;
  /// Low and high, or mean and scale.
  double first;
  double second;
  /// The probabilities, or the running sums of each row's weights.
  Array given;
  Index classes;
  Index samples;
};
cudaError_t launch(const Draw& draw, cudaStream_t stream);

/// The running sums of each row's exponentials. A fault holds the first row that has none.
struct SumWeights {
  Array scores;
  Index rows;
  Index classes;
  double* sums;
  FaultSite site;
};
cudaError_t launch(const SumWeights& weights, cudaStream_t stream);

// updates.cu

/// An optimiser's step, in place. See ops/training/update_formulas.h.
struct Update {
  enum Rule { Sgd, Momentum, Adam, Adagrad, RmsProp };
  Rule rule;
  /// The weight, then its state.
  Array tensors[4];
  int tensor_count;
  Index count;
  Array gradient;
  Array rate;
  const Index* step;
  /// These two may be null.
  Array scale;
  const bool* apply;
  double norm_coefficient;
  double alpha;
  double beta;
  double epsilon;
  double momentum;
  double decay_factor;
  double decay_before;
  double decay_after;
  bool nesterov;
  bool centered;
  bool epsilon_like_pytorch;
};
cudaError_t launch(const Update& update, cudaStream_t stream);

/// Makes a number NaN if a fault has been found.
struct Spoil {
  const Fault* fault;
  double* number;
};
cudaError_t launch(const Spoil& spoil, cudaStream_t stream);

}  // namespace plait::cuda::kernels
