#include "formats/npy.h"

#include <utf8.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "formats/error_context.h"
#include "formats/packing.h"
#include "formats/zip.h"
#include "ir/dims.h"
#include "plait/atomic_file.h"

namespace plait {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";
constexpr size_t kCodePointBytes = 4;

struct TypeCode {
  DType dtype;
  std::string_view code;
};

constexpr TypeCode kTypeCodes[] = {
    {DType::Float16, "f2"},   {DType::Float32, "f4"},     {DType::Float64, "f8"},
    {DType::Int8, "i1"},      {DType::Int16, "i2"},       {DType::Int32, "i4"},
    {DType::Int64, "i8"},     {DType::UInt8, "u1"},       {DType::UInt16, "u2"},
    {DType::UInt32, "u4"},    {DType::UInt64, "u8"},      {DType::Bool, "b1"},
    {DType::Complex64, "c8"}, {DType::Complex128, "c16"},
};

struct Header {
  /// Such as "f4" or "U12".
  std::string code;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  uint64_t data_offset = 0;
};

/// What follows the key in a Python dictionary's text.
std::string_view after_key(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  require(colon != std::string_view::npos, "its header is damaged: it has no '{}'", key);
  const size_t start = dictionary.find_first_not_of(' ', colon + 1);
  return dictionary.substr(std::min(start, dictionary.size()));
}

/// The numbers in a text such as "(2, 3)".
Ints numbers_in(std::string_view text) {
  Ints numbers;
  const char* const end = text.data() + text.size();
  const auto starts_number = [](char c) { return c == '-' || (c >= '0' && c <= '9'); };
  for (const char* next = text.data(); (next = std::find_if(next, end, starts_number)) != end;) {
    const auto [rest, status] = std::from_chars(next, end, numbers.emplace_back());
    require(status == std::errc(), "its header is damaged: '{}'", text);
    next = rest;
  }
  return numbers;
}

Header read_header(const ByteSource& file) {
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), 8));
  require(!start.starts_with("PK"), "it is an .npz archive, not a single .npy array");
  require(start.size() == 8 && start.starts_with(kMagic), "it is not a NumPy .npy file");
  const int length_bytes = start[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  file.read(start.size(), length_bytes, &length);
  const std::string text = file.read(start.size() + length_bytes, length);

  const std::string_view type = after_key(text, "descr");
  if (type.size() <= 2 || type[0] == '[') return {.code = "V"};
  const std::string_view shape = after_key(text, "shape");
  return {.code = std::string(type.substr(2, type.find(type[0], 2) - 2)),
          .big_endian = type[1] == '>',
          .fortran_order = after_key(text, "fortran_order").starts_with("True"),
          .shape = numbers_in(shape.substr(0, shape.find(')'))),
          .data_offset = start.size() + length_bytes + length};
}

void swap_bytes(Tensor& tensor, size_t word_size) {
  auto* bytes = static_cast<char*>(tensor.raw());
  for (size_t i = 0; i < tensor.bytes(); i += word_size) {
    std::reverse(bytes + i, bytes + i + word_size);
  }
}

/// Each string has `width` bytes ('S') or code points ('U'), and is padded with zeros.
Tensor read_strings(const ByteSource& file, const Header& header) {
  const Ints width = numbers_in(header.code);
  require(width.size() == 1 && width[0] > 0, "its type '{}' is damaged", header.code);
  const bool unicode = header.code[0] == 'U';
  Tensor units = read_packed(file, header.data_offset, unicode ? DType::UInt32 : DType::UInt8,
                             {product(header.shape), width[0]});
  if (unicode && header.big_endian) swap_bytes(units, kCodePointBytes);
  Tensor strings(DType::String, header.shape);
  for (int64_t i = 0; i < strings.size(); ++i) {
    std::string& text = strings.data<std::string>()[i];
    if (unicode) {
      for (const uint32_t code_point : units.values<uint32_t>().subspan(i * width[0], width[0])) {
        utf8::unchecked::append(code_point, std::back_inserter(text));
      }
    } else {
      text = bytes_of(units).substr(i * width[0], width[0]);
    }
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return strings;
}

bool is_text(const Header& header) {
  return header.code.starts_with('U') || header.code.starts_with('S');
}

/// Empty if a tensor can hold the elements.
std::string why_unsupported(const Header& header) {
  if (is_text(header) || std::ranges::count(kTypeCodes, header.code, &TypeCode::code)) return "";
  if (header.code.starts_with('V')) return "arrays of records are not supported";
  if (header.code.starts_with('O'))
    return "it holds pickled Python objects; save numbers or text, with a dtype other than object";
  return message("its element type '{}' is not supported", header.code);
}

Tensor read_numbers(const ByteSource& file, const Header& header) {
  const TypeCode* type = std::ranges::find(kTypeCodes, header.code, &TypeCode::code);
  Tensor tensor = read_packed(file, header.data_offset, type->dtype, header.shape);
  const int parts = header.code[0] == 'c' ? 2 : 1;
  if (header.big_endian) swap_bytes(tensor, size_of(type->dtype) / parts);
  return tensor;
}

/// The tensor whose elements, with the first axis changing fastest, are those of `stored`.
Tensor from_fortran_order(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const Ints strides = strides_of(shape);
  Tensor result = Tensor::uninitialized(stored.dtype(), shape);
  const size_t width = size_of(stored.dtype());
  Ints index(shape.size());
  int64_t target = 0;
  for (int64_t i = 0; i < stored.size(); ++i) {
    if (stored.dtype() == DType::String) {
      result.data<std::string>()[target] = stored.data<std::string>()[i];
    } else {
      std::memcpy(static_cast<char*>(result.raw()) + target * width,
                  static_cast<const char*>(stored.raw()) + i * width, width);
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      target += strides[axis];
      if (++index[axis] < shape[axis]) break;
      target -= shape[axis] * strides[axis];
      index[axis] = 0;
    }
  }
  return result;
}

Tensor read_array(const ByteSource& file) {
  file.refuse_placeholder();
  const Header header = read_header(file);
  if (const std::string reason = why_unsupported(header); !reason.empty()) throw Error(reason);
  const Tensor stored = is_text(header) ? read_strings(file, header) : read_numbers(file, header);
  return header.fortran_order ? from_fortran_order(stored) : stored;
}

NamedTensors read_archive(const std::string& path,
                          std::map<std::string, std::string>* unsupported) {
  const ByteSource archive(path);
  archive.refuse_placeholder();
  const std::string start = archive.read(0, std::min(archive.size(), kMagic.size()));
  require(start != kMagic, "it is a single .npy array, not an .npz archive");
  require(start.starts_with("PK"), "it is not a NumPy .npz archive");
  NamedTensors arrays;
  const ZipReader zip(path);
  for (size_t i = 0; i < zip.names().size(); ++i) {
    const std::string& entry = zip.names()[i];
    if (!entry.ends_with(kExtension)) continue;
    const std::string name = entry.substr(0, entry.size() - kExtension.size());
    in_context("array '{}'", name, [&] {
      const Tensor bytes = zip.extract(i);
      const ByteSource file(std::as_bytes(bytes.values<uint8_t>()));
      const std::string reason = unsupported ? why_unsupported(read_header(file)) : "";
      if (reason.empty()) return arrays.set(name, read_array(file));
      unsupported->emplace(name, reason);
    });
  }
  return arrays;
}

struct Encoded {
  std::string header;
  Tensor data;
};

std::string header_text(std::string_view code, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += message("{}, ", size);
  std::string text =
      "{'descr': '<" + std::string(code) + "', 'fortran_order': False, 'shape': (" + sizes + "), }";
  // Version 1.0, then the text's length; the data starts at a multiple of 64 bytes.
  constexpr size_t kPreamble = kMagic.size() + 4;
  text.resize((kPreamble + text.size()) / 64 * 64 + 63 - kPreamble, ' ');
  text += '\n';
  require(text.size() <= 0xffff, "a rank of {} is too high for NumPy", shape.size());
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(text.size()) +
         static_cast<char>(text.size() >> 8) + text;
}

Encoded encode_strings(const Tensor& strings) {
  std::vector<std::u32string> decoded;
  int64_t width = 1;
  for (const std::string& text : strings.values<std::string>()) {
    width = std::max(width,
                     std::ssize(decoded.emplace_back(utf8::utf8to32(utf8::replace_invalid(text)))));
  }
  Tensor units(DType::UInt32, {strings.size(), width});
  for (size_t i = 0; i < decoded.size(); ++i) {
    std::ranges::copy(decoded[i], units.data<uint32_t>() + i * width);
  }
  return {header_text(message("U{}", width), strings.shape()), units};
}

Encoded encode(const Tensor& tensor) {
  require(tensor.kind() == Kind::Tensor, "NumPy's files hold plain tensors, not {}", tensor);
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return encode_strings(tensor);
  const TypeCode* type = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (type != std::end(kTypeCodes)) return {header_text(type->code, tensor.shape()), tensor};
  if (is_float(dtype)) return encode(tensor.astype(DType::Float32));
  const bool is_signed = dtype == DType::Int4 || dtype == DType::Int2;
  return encode(tensor.astype(is_signed ? DType::Int8 : DType::UInt8));
}

}  // namespace

Tensor read_npy(const std::string& path) {
  return in_context("cannot read '{}'", path, [&] { return read_array(ByteSource(path)); });
}

NamedTensors read_npz(const std::string& path, std::map<std::string, std::string>* unsupported) {
  return in_context("cannot read '{}'", path, [&] { return read_archive(path, unsupported); });
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const Encoded array = in_context("cannot write '{}'", path, [&] { return encode(tensor); });
  AtomicFile file(path);
  file.write(array.header);
  file.write(bytes_of(array.data));
  file.commit();
}

void write_npz(const std::string& path, const NamedTensors& tensors, bool compress) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : tensors) {
    require(name.size() + kExtension.size() <= 0xffff && name.find('\0') == name.npos,
            "an archive cannot hold a name that has a null byte or more than 65,531 bytes");
    const Encoded array = in_context("cannot write '{}'", name, [&] { return encode(tensor); });
    entries.push_back({name + std::string(kExtension), array.header, array.data});
  }
  write_zip(path, entries, compress);
}

}  // namespace plait
