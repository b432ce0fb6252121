// Kernels that move elements: by strides, and by indices.
#include "runtime/cuda/kernels/common.h"

namespace plait::cuda::kernels {
namespace {

__global__ void copy_strided(const __grid_constant__ Copy a) {
  const Index from = a.from_offset ? *a.from_offset : 0;
  const Index to = a.to_offset ? *a.to_offset : 0;
  if (to == kNowhere) return;
  const bool reads = a.from && from != kNowhere;
  map_items(
      a.walk.count,
      [&](Index i) {
        return reads ? read(a.from, a.width, from + locate(a.walk, 0, i)) : a.literal;
      },
      [&](Index i, Bits bits) { write(a.to, a.width, to + locate(a.walk, 1, i), bits); });
}

// The index counted from the start, or kNowhere.
__device__ Index checked_index(const Locate& a, Index position) {
  const Index limit = a.components[position % a.depth].limit;
  Index index = load<Index>(a.indices, position);
  if (index < 0 && a.wraps) index += limit;
  return index >= 0 && index < limit ? index : kNowhere;
}

// Any thread may be the first to find a fault, so it looks again from the start.
__device__ __noinline__ void describe_first_fault(const Locate& a) {
  Index position = 0;
  while (checked_index(a, position) != kNowhere) ++position;
  const Locate::Component& component = a.components[position % a.depth];
  Index* values = a.site.fault->values;
  values[0] = load<Index>(a.indices, position);
  values[1] = component.axis;
  values[2] = component.limit;
  values[3] = component.extent;
}

__global__ void locate_tuples(const __grid_constant__ Locate a) {
  for (Index item = first_item(); item < a.base.count; item += item_step()) {
    Index offset = locate(a.base, item);
    bool is_valid = true;
    for (int k = 0; k < a.depth; ++k) {
      const Index index = checked_index(a, item * a.depth + k);
      is_valid &= index != kNowhere;
      offset += index * a.components[k].stride;
    }
    a.offsets[item] = is_valid ? offset : kNowhere;
    if (!is_valid && claim(a.site)) describe_first_fault(a);
  }
}

__global__ void gather_runs(const __grid_constant__ Gather a) {
  const int width = width_of(a.x.type);
  for (Index i = first_item(); i < a.lines.count() * a.lines.size; i += item_step()) {
    const Index run = i / a.lines.inner;
    const Index offset = a.offsets[run % a.lines.size];
    const Index source = run / a.lines.size * a.outer_stride + offset * a.unit + i % a.lines.inner;
    write(a.y, width, i, offset == kNowhere ? 0 : read(a.x.data, width, source));
  }
}

template <class T>
__device__ void combine_updates(const Scatter& a, Index first, Index column) {
  const Index offset = a.offsets[first];
  T total = load<T>(a.y, offset + column);
  for (Index item = first; item < a.items && a.offsets[item] == offset; ++item) {
    const T update = load<T>({a.updates, a.y.type}, a.order[item] * a.run + column);
    total = combine(a.combine, total, update);
  }
  store(a.y, offset + column, total);
}

__global__ void scatter_runs(const __grid_constant__ Scatter a) {
  for (Index i = first_item(); i < a.items * a.run; i += item_step()) {
    const Index item = i / a.run;
    const Index column = i % a.run;
    const Index offset = a.offsets[item];
    if (offset == kNowhere) continue;
    if (a.combine == Combine::Last) {
      if (item + 1 < a.items && a.offsets[item + 1] == offset) continue;
      copy_element({a.updates, a.y.type}, a.order[item] * a.run + column, a.y.data,
                   offset + column);
    } else if (item == 0 || a.offsets[item - 1] != offset) {
      const Domain domain = domain_of(a.y.type);
      if (domain == Domain::Float) combine_updates<float>(a, item, column);
      if (domain == Domain::Double) combine_updates<double>(a, item, column);
      if (domain == Domain::Signed) combine_updates<Index>(a, item, column);
      if (domain == Domain::Unsigned) combine_updates<Bits>(a, item, column);
    }
  }
}

__global__ void reverse_sequences(const __grid_constant__ ReverseSequences a) {
  const Index inner = a.shape.inner;
  for (Index i = first_item(); i < a.shape.count() * a.shape.size; i += item_step()) {
    const Index first = i / inner / a.shape.size;
    const Index second = i / inner % a.shape.size;
    const Index time = a.time_is_first ? first : second;
    const Index length = a.lengths[a.time_is_first ? second : first];
    const Index moved = time < length ? length - 1 - 2 * time : 0;
    copy_element(a.x, i + moved * (a.time_is_first ? a.shape.size * inner : inner), a.y, i);
  }
}

__global__ void fill_range(const __grid_constant__ Range a) {
  const Type type = a.y.type;
  for (Index i = first_item(); i < a.count; i += item_step()) {
    if (is_real(type)) {
      store(a.y, i, decode<double>(a.start, type) + i * decode<double>(a.delta, type));
    } else {
      store(a.y, i, a.start + Bits(i) * a.delta);
    }
  }
}

}  // namespace

cudaError_t launch(const Copy& copy, cudaStream_t stream) {
  return start(copy_strided, grid_for_map(copy.walk.count), copy, stream);
}

cudaError_t launch(const Locate& locate, cudaStream_t stream) {
  return start(locate_tuples, grid_for(locate.base.count), locate, stream);
}

cudaError_t launch(const Gather& gather, cudaStream_t stream) {
  return start(gather_runs, grid_for(gather.lines.count() * gather.lines.size), gather, stream);
}

cudaError_t launch(const Scatter& scatter, cudaStream_t stream) {
  return start(scatter_runs, grid_for(scatter.items * scatter.run), scatter, stream);
}

cudaError_t launch(const ReverseSequences& reverse, cudaStream_t stream) {
  const Grid grid = grid_for(reverse.shape.count() * reverse.shape.size);
  return start(reverse_sequences, grid, reverse, stream);
}

cudaError_t launch(const Range& range, cudaStream_t stream) {
  return start(fill_range, grid_for(range.count), range, stream);
}

}  // namespace plait::cuda::kernels
