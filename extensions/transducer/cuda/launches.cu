// A warp takes a row of the joint or of the logits, so that its lanes read neighbouring elements.
// Nothing is added atomically, so every run gives the same bits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "transducer/cuda/launches.h"
#include "transducer/summary.h"

namespace plait::transducer::cuda {
namespace {

constexpr int kWarp = 32, kBlock = 256;
constexpr int64_t kMaxBlocks = 1 << 16;

/// The type that sums are kept in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Body>
cudaError_t with_type(DType dtype, const Body& body) {
  if (dtype == DType::Float16) return body(__half());
  if (dtype == DType::BFloat16) return body(__nv_bfloat16());
  return dtype == DType::Float32 ? body(float()) : body(double());
}

struct Grid {
  int64_t blocks;
  int64_t threads = kBlock;
};

Grid grid_for(int64_t threads) {
  return {(threads + kBlock - 1) / kBlock};
}

// Each kernel strides over its work, so a grid may be smaller than was asked for.
template <class... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
                   std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  const unsigned blocks = grid.blocks < kMaxBlocks ? grid.blocks : kMaxBlocks;
  const unsigned threads = grid.threads < kBlock ? grid.threads : kBlock;
  return cudaLaunchKernel(kernel, blocks, threads, pointers, 0, stream);
}

__device__ int64_t thread_number() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ int64_t thread_count() {
  return int64_t{gridDim.x} * blockDim.x;
}

__device__ int64_t padded_row(const Batch& batch, int64_t b, int64_t t, int64_t u) {
  return (b * batch.frames + t) * batch.width + u;
}

// The index of a cell in the padding is -1.
__device__ Cell cell_at(const Batch& batch, int64_t row) {
  if (!batch.packed) {
    const int64_t frame = row / batch.width, u = row % batch.width;
    const int64_t b = frame / batch.frames, t = frame % batch.frames;
    const Extent sequence = batch.extents[b];
    return {b, t, u, t < sequence.frames && u < sequence.width ? sequence.index(t, u) : -1, row};
  }
  int64_t b = 0;
  for (int64_t end = batch.sequences; end - b > 1;) {
    const int64_t middle = (b + end) / 2;
    if (batch.extents[middle].start <= row) {
      b = middle;
    } else {
      end = middle;
    }
  }
  const Extent sequence = batch.extents[b];
  const int64_t within = row - sequence.start;
  return {b, within / sequence.width, within % sequence.width, row, row};
}

// The joint

// RandomStream::uniform, which only the host can call. The two must give the same numbers, as
// test_a_seed_drops_the_same_elements_on_cuda checks.
__global__ void draw(uint64_t key, double probability, bool* keep, int64_t count) {
  for (int64_t i = thread_number(); i < count; i += thread_count()) {
    uint64_t x = key + i * uint64_t{0x9E3779B97F4A7C15};
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    keep[i] = static_cast<double>((x ^ x >> 31) >> 11) * 0x1p-53 >= probability;
  }
}

template <class T>
struct JointElement {
  __device__ JointElement(const JointInputs& in, const Cell& cell, int64_t column) {
    const T* f = static_cast<const T*>(in.f) + (cell.b * in.batch.frames + cell.t) * in.hidden;
    const T* g = static_cast<const T*>(in.g) + (cell.b * in.batch.width + cell.u) * in.hidden;
    sum = Wide<T>(f[column]) + Wide<T>(g[column]);
    // A NaN passes the ReLU, so that it shows in the result.
    passes = !(in.relu && sum <= 0) && (!in.keep || in.keep[cell.row * in.hidden + column]);
  }

  Wide<T> sum;
  bool passes;
};

template <class T>
__global__ void joint(JointInputs in, T* h, uint8_t* mask) {
  for (int64_t row = thread_number() / kWarp; row < in.batch.rows; row += thread_count() / kWarp) {
    const Cell cell = cell_at(in.batch, row);
    for (int64_t column = threadIdx.x % kWarp; column < in.hidden; column += kWarp) {
      Wide<T> value = -1;
      bool passes = false;
      if (cell.index >= 0) {
        const JointElement<T> element(in, cell, column);
        passes = element.passes;
        value = passes ? element.sum * Wide<T>(in.scale) : 0;
      }
      h[row * in.hidden + column] = T(value);
      if (mask) mask[row * in.hidden + column] = passes;
    }
  }
}

// A thread takes an element of df, and adds along the labels; or one of dg, and adds along time.
template <class T>
__global__ void joint_grad(JointInputs in, const T* dh, T* df, T* dg) {
  const Batch& batch = in.batch;
  const int64_t f_size = batch.sequences * batch.frames * in.hidden;
  const int64_t g_size = batch.sequences * batch.width * in.hidden;
  for (int64_t task = thread_number(); task < f_size + g_size; task += thread_count()) {
    const bool of_f = task < f_size;
    const int64_t i = of_f ? task : task - f_size, length = of_f ? batch.frames : batch.width;
    const int64_t b = i / in.hidden / length, own = i / in.hidden % length, column = i % in.hidden;
    const Extent sequence = batch.extents[b];
    Wide<T> total = 0;
    for (int64_t other = 0;; ++other) {
      const int64_t t = of_f ? own : other, u = of_f ? other : own, index = sequence.index(t, u);
      if (t >= sequence.frames || u >= sequence.width) break;
      const Cell cell{b, t, u, index, batch.packed ? index : padded_row(batch, b, t, u)};
      if (!JointElement<T>(in, cell, column).passes) continue;
      total += Wide<T>(dh[cell.row * in.hidden + column]) * Wide<T>(in.scale);
    }
    (of_f ? df : dg)[i] = T(total);
  }
}

// The loss

// -1 where the sequence has no more labels.
__device__ int64_t next_label(const LossInputs& in, const Cell& cell) {
  if (cell.u + 1 == in.batch.extents[cell.b].width) return -1;
  return in.label[cell.b * (in.batch.width - 1) + cell.u];
}

// All lanes of a warp call this together, and all get the result.
template <class T>
__device__ Normalizer<Wide<T>> normalizer_of(const T* x, int64_t classes) {
  Wide<T> top = kImpossible, sum = 0;
  for (int64_t v = threadIdx.x % kWarp; v < classes; v += kWarp) top = fmax(top, Wide<T>(x[v]));
  for (int bit = 1; bit < kWarp; bit *= 2) top = fmax(top, __shfl_xor_sync(~0u, top, bit));
  for (int64_t v = threadIdx.x % kWarp; v < classes; v += kWarp) sum += exp(Wide<T>(x[v]) - top);
  for (int bit = 1; bit < kWarp; bit *= 2) sum += __shfl_xor_sync(~0u, sum, bit);
  return {top, sum};
}

template <class T>
__global__ void read_logits(LossInputs in, LatticeCell* lattice, Summary<Wide<T>>* summaries) {
  for (int64_t row = thread_number() / kWarp; row < in.batch.rows; row += thread_count() / kWarp) {
    const Cell cell = cell_at(in.batch, row);
    if (cell.index < 0) continue;
    const T* x = static_cast<const T*>(in.x) + row * in.classes;
    Normalizer<Wide<T>> normalizer{0, 1};
    if (in.takes_logits) normalizer = normalizer_of(x, in.classes);
    if (threadIdx.x % kWarp != 0) continue;
    const double top = normalizer.top, log_sum = log(double{normalizer.sum});
    const int64_t label = next_label(in, cell);
    summaries[row].normalizer = normalizer;
    lattice[cell.index].blank = Wide<T>(x[in.blank]) - top - log_sum;
    lattice[cell.index].emit = label < 0 ? 0 : Wide<T>(x[label]) - top - log_sum;
  }
}

// A block takes the alpha or the beta of one sequence. The cells of a diagonal, where t + u is
// constant, depend only on the diagonal before. So its threads take one together, and then meet.
__global__ void sweep_diagonals(Batch batch, LatticeCell* lattice) {
  for (int64_t task = blockIdx.x; task < 2 * batch.sequences; task += gridDim.x) {
    const Extent sequence = batch.extents[task / 2];
    for (int64_t diagonal = 0; diagonal < sequence.frames + sequence.width - 1; ++diagonal) {
      for (int64_t u = threadIdx.x; u < sequence.width && u <= diagonal; u += blockDim.x) {
        const int64_t t = diagonal - u;
        if (t >= sequence.frames) continue;
        if (task % 2 == 0) {
          find_alpha(sequence, lattice, t, u);
        } else {
          find_beta(sequence, lattice, sequence.frames - 1 - t, sequence.width - 1 - u);
        }
      }
      __syncthreads();
    }
  }
}

template <class W>
__global__ void summarize(Batch batch, const LatticeCell* lattice, AlignOutputs out) {
  auto* summaries = static_cast<Summary<W>*>(out.summaries);
  for (int64_t row = thread_number(); row < batch.rows; row += thread_count()) {
    const Cell cell = cell_at(batch, row);
    if (cell.index < 0) {
      summaries[row] = {};
      continue;
    }
    const Exits exits = exits_of(batch.extents[cell.b], lattice, cell);
    summaries[row].blank = exits.blank;
    summaries[row].emit = exits.emit;
    const LatticeCell& sums = lattice[cell.index];
    const int64_t padded = padded_row(batch, cell.b, cell.t, cell.u);
    if (cell.t + cell.u == 0) static_cast<W*>(out.loss)[cell.b] = -sums.beta;
    if (out.alpha) static_cast<W*>(out.alpha)[padded] = sums.alpha;
    if (out.beta) static_cast<W*>(out.beta)[padded] = sums.beta;
  }
}

// dx = d * clamp((blank + emit) * softmax(x) - blank * [v is blank] - emit * [v is the label]).
// Each element of dx needs only the same element of x.
template <class T>
__global__ void loss_grad(LossInputs in, const Summary<Wide<T>>* summaries, const Wide<T>* dloss,
                          T* gradients) {
  using W = Wide<T>;
  for (int64_t row = thread_number() / kWarp; row < in.batch.rows; row += thread_count() / kWarp) {
    const Cell cell = cell_at(in.batch, row);
    const T* x = static_cast<const T*>(in.x) + row * in.classes;
    T* dx = gradients + row * in.classes;
    if (cell.index < 0) {
      for (int64_t v = threadIdx.x % kWarp; v < in.classes; v += kWarp) dx[v] = T(W{0});
      continue;
    }
    const Summary<W> summary = summaries[row];
    const W emit = W(in.boost) * summary.emit, limit = in.limit, d = dloss[cell.b];
    const W weight = (summary.blank + emit) / summary.normalizer.sum;
    const int64_t label = next_label(in, cell);
    for (int64_t v = threadIdx.x % kWarp; v < in.classes; v += kWarp) {
      W slope = in.takes_logits ? weight * exp(W(x[v]) - summary.normalizer.top) : 0;
      if (v == in.blank) slope -= summary.blank;
      if (v == label) slope -= emit;
      if (fabs(slope) > limit) slope = copysign(limit, slope);
      dx[v] = T(d * slope);
    }
  }
}

}  // namespace

cudaError_t launch_draw(uint64_t key, double probability, bool* keep, int64_t count,
                        cudaStream_t stream) {
  return launch(draw, grid_for(count), stream, key, probability, keep, count);
}

cudaError_t launch_joint(const JointInputs& in, void* h, uint8_t* mask, cudaStream_t stream) {
  return with_type(in.dtype, [&]<class T>(T) {
    return launch(joint<T>, grid_for(in.batch.rows * kWarp), stream, in, static_cast<T*>(h), mask);
  });
}

cudaError_t launch_joint_grad(const JointInputs& in, const void* dh, void* df, void* dg,
                              cudaStream_t stream) {
  const Grid grid = grid_for(in.batch.sequences * (in.batch.frames + in.batch.width) * in.hidden);
  return with_type(in.dtype, [&]<class T>(T) {
    return launch(joint_grad<T>, grid, stream, in, static_cast<const T*>(dh), static_cast<T*>(df),
                  static_cast<T*>(dg));
  });
}

cudaError_t launch_align(const LossInputs& in, LatticeCell* lattice, const AlignOutputs& out,
                         cudaStream_t stream) {
  const Batch& batch = in.batch;
  return with_type(in.dtype, [&]<class T>(T) {
    cudaError_t status = launch(read_logits<T>, grid_for(batch.rows * kWarp), stream, in, lattice,
                                static_cast<Summary<Wide<T>>*>(out.summaries));
    if (status != cudaSuccess) return status;
    status = launch(sweep_diagonals, {2 * batch.sequences, batch.width}, stream, batch, lattice);
    if (status != cudaSuccess) return status;
    return launch(summarize<Wide<T>>, grid_for(batch.rows), stream, batch, lattice, out);
  });
}

cudaError_t launch_loss_grad(const LossInputs& in, const void* summaries, const void* dloss,
                             void* dx, cudaStream_t stream) {
  return with_type(in.dtype, [&]<class T>(T) {
    return launch(loss_grad<T>, grid_for(in.batch.rows * kWarp), stream, in,
                  static_cast<const Summary<Wide<T>>*>(summaries),
                  static_cast<const Wide<T>*>(dloss), static_cast<T*>(dx));
  });
}

}  // namespace plait::transducer::cuda
