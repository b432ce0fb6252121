// Resize, DFT, MelWeightMatrix and Det.
#include <algorithm>
#include <bit>

#include "ir/convert.h"
#include "ops/math/mel.h"
#include "ops/nn/formulas.h"
#include "ops/nn/resize.h"
#include "ops/tensor/strided_copy.h"
#include "runtime/cuda/kernels/fast_fourier.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

template <class T>
Tensor upload_list(const std::vector<T>& values) {
  return upload(Tensor({std::ssize(values)}, values));
}

// Tables that follow from the shapes and from the inputs on the host, kept while those are the
// same.
template <class Make>
const auto& kept_tables(KernelContext& c, std::initializer_list<int> host_inputs,
                        const Make& make) {
  Floats key;
  for (const int input : host_inputs) {
    if (c.has_input(input)) std::ranges::copy(c.floats(input), std::back_inserter(key));
  }
  const auto with_key = [&] { return std::pair(key, make()); };
  auto& state = state_for_shapes<decltype(with_key())>(c, with_key);
  if (state.first != key) state = with_key();
  return state.second;
}

// Resize

// One axis's Resampling, on the device.
struct Pass {
  Pass(const Resampling& matrix, bool copies)
      : axis(matrix.axis), outputs(matrix.outputs()), outside(matrix.outside) {
    Ints entry_sources;
    Floats entry_weights;
    for (int64_t row = 0; row < outputs; ++row) {
      // A copy has one source for each row, even for one that is filled afterwards.
      if (copies && matrix.starts[row] == matrix.starts[row + 1]) entry_sources.push_back(0);
      for (int64_t i = matrix.starts[row]; i < matrix.starts[row + 1]; ++i) {
        entry_sources.push_back(matrix.entries[i].source);
        entry_weights.push_back(matrix.entries[i].weight);
      }
    }
    sources = upload_list(entry_sources);
    if (copies) return;
    starts = upload_list(matrix.starts);
    weights = upload_list(entry_weights);
  }

  void apply(const Tensor& x, Tensor& y) const {
    const kernels::Lines lines = lines_along(y.shape(), axis);
    if (weights.kind() == Kind::None) {
      launch(kernels::Gather{array_of(x), sources.data<int64_t>(), lines.inner,
                             x.dim(axis) * lines.inner, lines, y.raw()});
    } else {
      launch(kernels::Resample{array_of(x), x.dim(axis), array_of(y), lines, starts.data<int64_t>(),
                               sources.data<int64_t>(), weights.data<double>()});
    }
  }

  int axis;
  int64_t outputs;
  Ints outside;
  Tensor starts, sources, weights;
};

// Those that shrink the tensor come first.
std::vector<Pass> passes_of(std::vector<Resampling> matrices, bool copies) {
  std::ranges::stable_partition(matrices, [](auto& each) { return each.outputs() < each.inputs; });
  std::vector<Pass> passes;
  for (const Resampling& matrix : matrices) passes.emplace_back(matrix, copies);
  return passes;
}

void apply_passes(const std::vector<Pass>& passes, Tensor x, Tensor& y, DType between) {
  if (passes.empty()) return cast_into(x, y);
  for (const Pass& pass : passes) {
    Shape shape = x.shape();
    shape[pass.axis] = pass.outputs;
    Tensor next = &pass == &passes.back() ? y : temporary(between, shape);
    pass.apply(x, next);
    x = next;
  }
}

// Integers go through float64, and are rounded and saturated.
void interpolate_integers(const std::vector<Pass>& passes, const Tensor& x, Tensor& y) {
  Tensor exact = temporary(DType::Float64, y.shape());
  apply_passes(passes, x, exact, DType::Float64);
  const auto [least, greatest] = integer_limits(y.dtype());
  MapProgram p;
  const auto rounded = p.apply(MapOp::Round, p.input(0, DType::Float64));
  const auto raised = p.apply(MapOp::Max, rounded, p.constant(least, DType::Float64));
  p.cast(p.apply(MapOp::Min, raised, p.constant(greatest, DType::Float64)), y.dtype());
  run_program(p, {exact}, y);
}

void resize_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor& y = c.output();
  const bool copies = ResizeSettings(c.attrs()).mode == ResizeSettings::Mode::Nearest;
  const std::vector<Pass>& passes = kept_tables(
      c, {1, 2, 3}, [&] { return passes_of(resize_matrices(c, x.shape(), y.shape()), copies); });
  if (copies || is_float(y.dtype()) || passes.empty()) {
    apply_passes(passes, x, y, copies ? y.dtype() : widened(y.dtype()));
  } else {
    interpolate_integers(passes, x, y);
  }
  for (const Pass& pass : passes) {
    for (const int64_t index : pass.outside) {
      const Tensor value = Tensor::scalar(c.attrs()[attr::extrapolation_value]).astype(y.dtype());
      copy_window(value, y, y.rank(), [&](int axis) {
        const bool is_along = axis == pass.axis;
        return AxisWindow{is_along ? 1 : y.dim(axis), {0, 0}, {is_along ? index : 0}};
      });
    }
  }
}

void resize_grad_kernel(KernelContext& c) {
  const Tensor& dy = c.input(0);
  Tensor& dx = c.output();
  if (dy.size() == 0) return fill(dx, zero_of(dx.dtype()));
  const std::vector<Pass>& passes = kept_tables(c, {1, 2, 3}, [&] {
    std::vector<Resampling> matrices = resize_matrices(c, dx.shape(), dy.shape());
    for (Resampling& matrix : matrices) matrix = matrix.transposed();
    return passes_of(std::move(matrices), false);
  });
  apply_passes(passes, dy, dx, widened(dx.dtype()));
}

// The others

void dft_kernel(KernelContext& c) {
  const int64_t given_axis = c.has_input(2) ? c.ints(2)[0] : -2;
  const int axis = normalize_axis(given_axis, c.input(0).rank());
  const auto signal = [&](const Tensor& tensor) {
    const Shape samples(tensor.shape().begin(), tensor.shape().end() - 1);
    return kernels::Fourier::Signal{array_of(tensor), lines_along(samples, axis), tensor.dim(-1)};
  };
  const bool inverse = c.attrs()[attr::inverse];
  const int64_t length =
      c.has_input(1) ? c.ints(1)[0] : (inverse ? c.output() : c.input(0)).dim(axis);
  const kernels::Fourier fourier{signal(c.input(0)), signal(c.output()), length, inverse,
                                 inverse && c.attrs()[attr::onesided]};
  // A short transform is one launch by its definition, where the fast way takes a score of them.
  constexpr int64_t kLongestDirect = 256;
  if (length <= kLongestDirect) return launch(fourier);
  const auto padded = static_cast<int64_t>(std::bit_ceil(2 * static_cast<uint64_t>(length)));
  Tensor scratch = temporary(DType::Float64, {2, fourier.y.lines.count() + 1, padded, 2});
  check(kernels::launch_fast(fourier, padded, scratch.data<double>(),
                             Queue::current()->cuda_stream()),
        "cudaLaunchKernel");
}

void mel_kernel(KernelContext& c) {
  const Tensor& y = c.output();
  const Tensor& corners =
      kept_tables(c, {0, 1, 2, 3, 4}, [&] { return upload_list(mel_triangle_corners(c)); });
  launch(kernels::Triangles{corners.data<int64_t>(), y.dim(0), y.dim(1), array_of(y)});
}

void det_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor factors = temporary(DType::Float64, x.shape());
  cast_into(x, factors);
  launch(kernels::Determinants{factors.data<double>(), c.output().size(), x.dim(-1),
                               array_of(c.output())});
}

}  // namespace

void add_signals(Rules& rules) {
  rules.add(op::Resize, resize_kernel).on_host({1, 2, 3});
  rules.add(op::ResizeGrad, resize_grad_kernel).on_host({1, 2, 3});
  rules.add(op::DFT, dft_kernel).on_host({1, 2});
  rules.add(op::MelWeightMatrix, mel_kernel).on_host({0, 1, 2, 3, 4});
  rules.add(op::Det, det_kernel);
}

}  // namespace plait::cuda
