// Values: tensors, strings, sequences and maps.
#include <algorithm>

#include "c_api/objects.h"

namespace plait::c_api {
namespace {

void refuse_packed(DType dtype) {
  if (dtype < DType::UInt4 || dtype == DType::Float8E8M0) return;
  throw Failure(ORT_NOT_IMPLEMENTED,
                "plait does not pack " + to_string(dtype) + " into bytes as ONNX Runtime does");
}

/// A tensor that has no memory yet.
Tensor layout_of(const int64_t* sizes, size_t rank, ONNXTensorElementDataType type) {
  const DType dtype = dtype_of_element(type);
  refuse_packed(dtype);
  const std::span shape = array_of(sizes, rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    invalid("a tensor's size cannot be negative");
  }
  return Tensor::borrow(dtype, {shape.begin(), shape.end()}, nullptr);
}

void check_memory(const Tensor& layout, const void* data, size_t bytes) {
  if (layout.dtype() == DType::String) invalid("strings cannot lie in the caller's memory");
  if (!data && layout.size() > 0) invalid("the tensor's memory is null");
  if (bytes >= layout.bytes()) return;
  invalid(to_string(layout) + " needs " + std::to_string(layout.bytes()) + " bytes, got " +
          std::to_string(bytes));
}

/// The allocator frees the memory once nothing refers to it.
Tensor owned_by(OrtAllocator& allocator, const Tensor& layout, void* data) {
  const auto release = [&allocator](void* memory) { allocator.Free(&allocator, memory); };
  return Tensor::borrow(layout.dtype(), layout.shape(), data, std::shared_ptr<void>(data, release));
}

Tensor allocated(OrtAllocator& allocator, const Tensor& layout) {
  if (is_own(allocator) || layout.dtype() == DType::String || layout.size() == 0) {
    return Tensor::uninitialized(layout.dtype(), layout.shape());
  }
  if (const OrtMemoryInfo* memory = allocator.Info(&allocator)) require_host(*memory);
  return owned_by(allocator, layout, allocate(allocator, layout.bytes()));
}

void* data_of(const OrtValue& value) {
  refuse_packed(tensor_of(value).dtype());
  return const_cast<void*>(value.tensor.raw());
}

void* element_at(const OrtValue& value, std::span<const int64_t> place) {
  const Tensor& tensor = tensor_of(value);
  const auto is_inside = [](int64_t index, int64_t size) { return 0 <= index && index < size; };
  if (tensor.dtype() == DType::String) invalid("strings have entries of their own");
  if (!std::ranges::equal(place, tensor.shape(), is_inside)) {
    invalid("there is no such place in " + to_string(tensor));
  }
  int64_t offset = 0;
  for (size_t axis = 0; axis < place.size(); ++axis)
    offset = offset * tensor.dim(axis) + place[axis];
  return static_cast<std::byte*>(data_of(value)) + offset * size_of(tensor.dtype());
}

void define_tensors(OrtApi& api) {
  PLAIT_ENTRY(CreateTensorAsOrtValue) = [](OrtAllocator& allocator, const int64_t* sizes,
                                           size_t rank, ONNXTensorElementDataType type,
                                           OrtValue*& out) {
    out = new OrtValue{allocated(allocator, layout_of(sizes, rank, type))};
  };
  PLAIT_ENTRY(CreateTensorWithDataAsOrtValue) = [](const OrtMemoryInfo& memory, void* data,
                                                   size_t bytes, const int64_t* sizes, size_t rank,
                                                   ONNXTensorElementDataType type, OrtValue*& out) {
    require_host(memory);
    const Tensor layout = layout_of(sizes, rank, type);
    check_memory(layout, data, bytes);
    out = new OrtValue{layout.size() == 0 ? Tensor(layout.dtype(), layout.shape())
                                          : Tensor::borrow(layout.dtype(), layout.shape(), data)};
  };
  PLAIT_ENTRY(CreateTensorWithDataAndDeleterAsOrtValue) =
      [](OrtAllocator& deleter, void* data, size_t bytes, const int64_t* sizes, size_t rank,
         ONNXTensorElementDataType type, OrtValue*& out) {
        if (const OrtMemoryInfo* memory = deleter.Info(&deleter)) require_host(*memory);
        const Tensor layout = layout_of(sizes, rank, type);
        check_memory(layout, data, bytes);
        out = new OrtValue{owned_by(deleter, layout, data)};
      };
  PLAIT_ENTRY(GetTensorMutableData) = [](OrtValue& value, void*& out) { out = data_of(value); };
  PLAIT_ENTRY(GetTensorData) = [](const OrtValue& value, const void*& out) {
    out = data_of(value);
  };
  PLAIT_ENTRY(TensorAt) = [](OrtValue& value, const int64_t* place, size_t rank, void*& out) {
    out = element_at(value, array_of(place, rank));
  };
  PLAIT_ENTRY(GetTensorSizeInBytes) = [](const OrtValue& value, size_t& out) {
    refuse_packed(tensor_of(value).dtype());
    if (value.tensor.dtype() == DType::String) invalid("strings have no size in bytes");
    out = value.tensor.bytes();
  };
  PLAIT_ENTRY(GetTensorMemoryInfo) = [](const OrtValue&, const OrtMemoryInfo*& out) {
    out = &host_memory();
  };
}

std::span<std::string> strings_of(const OrtValue& value) {
  const Tensor& tensor = tensor_of(value);
  if (tensor.dtype() != DType::String) invalid("needs strings, got " + to_string(tensor));
  return {static_cast<std::string*>(data_of(value)), static_cast<size_t>(tensor.size())};
}

std::string& string_at(const OrtValue& value, size_t index) {
  const std::span strings = strings_of(value);
  if (index < strings.size()) return strings[index];
  invalid(to_string(value.tensor) + " has no element " + std::to_string(index));
}

size_t total_length(std::span<const std::string> strings) {
  size_t length = 0;
  for (const std::string& text : strings) length += text.size();
  return length;
}

/// One after another, without terminators.
void join(std::span<const std::string> strings, void* out, size_t room) {
  const size_t length = total_length(strings);
  if (room < length) {
    invalid("needs room for " + std::to_string(length) + " bytes, got " + std::to_string(room));
  }
  char* next = array_of(static_cast<char*>(out), length).data();
  for (const std::string& text : strings) next = std::ranges::copy(text, next).out;
}

void require_count(const OrtValue& value, size_t count) {
  if (count == strings_of(value).size()) return;
  invalid(to_string(value.tensor) + " does not have " + std::to_string(count) + " elements");
}

void define_strings(OrtApi& api) {
  PLAIT_ENTRY(FillStringTensor) = [](OrtValue& value, const char* const* texts, size_t count) {
    require_count(value, count);
    std::ranges::transform(array_of(texts, count), strings_of(value).begin(), text_at);
  };
  PLAIT_ENTRY(FillStringTensorElement) = [](OrtValue& value, std::string text, size_t index) {
    string_at(value, index) = std::move(text);
  };
  PLAIT_ENTRY(GetResizedStringTensorElementBuffer) = [](OrtValue& value, size_t index,
                                                        size_t length, char*& out) {
    string_at(value, index).resize(length);
    out = string_at(value, index).data();
  };
  PLAIT_ENTRY(GetStringTensorDataLength) = [](const OrtValue& value, size_t& out) {
    out = total_length(strings_of(value));
  };
  PLAIT_ENTRY(GetStringTensorContent) = [](const OrtValue& value, void* out, size_t room,
                                           size_t* offsets, size_t count) {
    require_count(value, count);
    join(strings_of(value), out, room);
    size_t offset = 0;
    std::ranges::transform(
        strings_of(value), array_of(offsets, count).begin(),
        [&](const std::string& text) { return std::exchange(offset, offset + text.size()); });
  };
  PLAIT_ENTRY(GetStringTensorElementLength) = [](const OrtValue& value, size_t index, size_t& out) {
    out = string_at(value, index).size();
  };
  PLAIT_ENTRY(GetStringTensorElement) = [](const OrtValue& value, size_t room, size_t index,
                                           void* out) {
    join({&string_at(value, index), 1}, out, room);
  };
}

/// A sequence's items; for a map, its keys and its values.
const std::vector<Tensor>& items_of(const OrtValue& value) {
  const Kind kind = value.tensor.kind();
  if (kind == Kind::Sequence || kind == Kind::Map) return value.tensor.items();
  throw Error("needs a sequence or a map, got " + to_string(value.tensor));
}

// A container holds copies, as the client may free or change the parts.
Tensor container_of(std::span<const OrtValue* const> parts, ONNXType type) {
  std::vector<Tensor> items;
  for (const OrtValue* part : parts) items.push_back(item_at(part).tensor.clone());
  if (type == ONNX_TYPE_MAP && items.size() == 2) {
    const auto flat = [&](int i) { return tensor_of({items[i]}).reshaped({items[i].size()}); };
    return Tensor::map(flat(0), flat(1));
  }
  if (type != ONNX_TYPE_SEQUENCE || items.empty()) {
    invalid("needs a sequence's items, or a map's keys and values");
  }
  const Tensor& first = items[0];
  for (const Tensor& item : items) {
    const bool fits = item.kind() == Kind::Tensor || item.kind() == Kind::Map;
    if (fits && item.kind() == first.kind() && item.dtype() == first.dtype()) continue;
    invalid("a sequence needs tensors or maps of one type, got " + to_string(first) + " and " +
            to_string(item));
  }
  const DType dtype = first.dtype();
  return Tensor::sequence(dtype, std::move(items));
}

void define_containers(OrtApi& api) {
  PLAIT_ENTRY(CreateValue) = [](const OrtValue* const* parts, size_t count, ONNXType type,
                                OrtValue*& out) {
    out = new OrtValue{container_of(array_of(parts, count), type)};
  };
  PLAIT_ENTRY(GetValueCount) = [](const OrtValue& value, size_t& out) {
    out = items_of(value).size();
  };
  PLAIT_ENTRY(GetValue) = [](const OrtValue& value, int index, OrtAllocator*, OrtValue*& out) {
    if (index < 0 || index >= std::ssize(items_of(value))) {
      invalid(to_string(value.tensor) + " has no part " + std::to_string(index));
    }
    out = new OrtValue{items_of(value)[index].clone()};
  };
}

}  // namespace

const Tensor& tensor_of(const OrtValue& value) {
  if (value.tensor.kind() != Kind::Tensor)
    invalid("needs a tensor, got " + to_string(value.tensor));
  return value.tensor;
}

void define_values(OrtApi& api) {
  define_tensors(api);
  define_strings(api);
  define_containers(api);
  PLAIT_ENTRY(IsTensor) = [](const OrtValue& value, int& out) {
    out = value.tensor.kind() == Kind::Tensor;
  };
  PLAIT_ENTRY(IsSparseTensor) = [](const OrtValue&, int& out) { out = 0; };
  PLAIT_ENTRY(HasValue) = [](const OrtValue& value, int& out) {
    out = value.tensor.kind() != Kind::None;
  };
  deleting(api.ReleaseValue);
}

}  // namespace plait::c_api
