// Sequences and maps.
#include "ir/containers.h"

#include <mutex>
#include <optional>

#include "ir/storage.h"
#include "plait/op/check.h"

namespace plait {
namespace {

// What a container's data pointer leads to.
struct Contents {
  std::optional<MapTable> table;
  mutable std::once_flag split;
  mutable std::vector<Tensor> items;
};

const Contents& contents_of(const Tensor& container) {
  return *static_cast<const Contents*>(container.raw());
}

std::vector<Tensor> split_rows(const MapTable& table) {
  const auto& [keys, values] = table;
  const size_t row_bytes = keys.size() * size_of(values.dtype());
  const auto* first = static_cast<const std::byte*>(values.raw());
  std::vector<Tensor> maps;
  for (int64_t row = 0; row < values.dim(0); ++row) {
    maps.push_back(
        Tensor::map(keys, Tensor::borrow(values.dtype(), keys.shape(), first + row * row_bytes,
                                         TensorStorage::owner(values))));
  }
  return maps;
}

}  // namespace

Tensor Tensor::sequence(DType dtype, std::vector<Tensor> items) {
  auto contents = std::make_shared<Contents>();
  contents->items = std::move(items);
  Tensor sequence;
  sequence.kind_ = Kind::Sequence;
  sequence.dtype_ = dtype;
  sequence.data_ = contents.get();
  sequence.owner_ = std::move(contents);
  return sequence;
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  require(keys.rank() == 1 && keys.shape() == values.shape(),
          "a map needs keys and values of one length, got {} and {}", keys, values);
  const DType dtype = values.dtype();
  std::vector<Tensor> items(2);
  items[0] = std::move(keys);
  items[1] = std::move(values);
  Tensor map = sequence(dtype, std::move(items));
  map.kind_ = Kind::Map;
  return map;
}

const std::vector<Tensor>& Tensor::items() const& {
  require(kind_ == Kind::Sequence || kind_ == Kind::Map, "{} has no items", *this);
  const Contents& contents = contents_of(*this);
  if (contents.table)
    std::call_once(contents.split, [&] { contents.items = split_rows(*contents.table); });
  return contents.items;
}

Tensor maps_of_rows(MapTable table) {
  Tensor sequence = Tensor::sequence(table.values.dtype(), {});
  static_cast<Contents*>(sequence.raw())->table = std::move(table);
  return sequence;
}

const MapTable* table_of(const Tensor& value) {
  if (value.kind() != Kind::Sequence || !contents_of(value).table) return nullptr;
  return &*contents_of(value).table;
}

}  // namespace plait
