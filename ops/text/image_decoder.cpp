// ImageDecoder. As ONNX asks, a file that is damaged or of no known format gives an empty image.
#include <string_view>

#include "ops/op_kit.h"
#include "ops/text/families.h"
#include "ops/text/image_formats.h"

namespace plait {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kMaxPixels = int64_t{1} << 28;

struct Format {
  std::string_view first_bytes;
  Decoded (*decode)(FileBytes);
};

constexpr Format kFormats[] = {
    {"\xFF\xD8\xFF"sv, decode_jpeg},
    {"\x89PNG"sv, decode_png},
    {"RIFF"sv, decode_webp},
    {"II"sv, decode_tiff},
    {"MM"sv, decode_tiff},
    {"\0\0\0\x0CjP"sv, decode_jpeg2000},
    {"\xFF\x4F\xFF\x51"sv, decode_jpeg2000},
    {"BM"sv, decode_bmp},
    {"P"sv, decode_pnm},
};

Decoded decode(FileBytes file) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  for (const Format& format : kFormats) {
    if (bytes.starts_with(format.first_bytes)) return format.decode(file);
  }
  return std::nullopt;
}

int channels_of(const Attributes& attrs) {
  const std::string& format = attrs[attr::pixel_format];
  require(format == "RGB" || format == "BGR" || format == "Grayscale",
          "pixel_format needs to be RGB, BGR or Grayscale, got '{}'", format);
  return format == "Grayscale" ? 1 : 3;
}

// ITU-R BT.601's 0.299 R + 0.587 G + 0.114 B, in units of 2^-16.
uint8_t luma(const uint8_t* rgb) {
  return static_cast<uint8_t>((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16);
}

void decoder_shape(ShapeContext& c) {
  c.set_shape(0, {Dim::unknown(), Dim::unknown(), channels_of(c.attrs())});
  require(c.rank(0) == 1, "needs a vector of bytes, got shape {}", c.shape(0));
}

void decoder_kernel(KernelContext& c) {
  const int channels = channels_of(c.attrs());
  const bool blue_first = c.attrs()[attr::pixel_format] == "BGR";
  const Picture picture = decode(c.input(0).values<uint8_t>()).value_or(Picture(0, 0));
  Tensor image = Tensor::uninitialized(DType::UInt8, {picture.height, picture.width, channels});
  uint8_t* next = image.data<uint8_t>();
  for (size_t at = 0; at < picture.bytes.size(); at += Picture::kPixelBytes) {
    const uint8_t* rgb = &picture.bytes[at];
    if (channels == 1) {
      *next++ = luma(rgb);
    } else {
      for (int i = 0; i < 3; ++i) *next++ = rgb[blue_first ? 2 - i : i];
    }
  }
  c.set_output(0, std::move(image));
}

}  // namespace

Picture::Picture(int64_t height, int64_t width) : height(height), width(width) {
  require(height >= 0 && width >= 0 && height <= kMaxPixels && width <= kMaxPixels &&
              height * width <= kMaxPixels,
          "an image of {} by {} pixels is over the limit of {}", height, width, kMaxPixels);
  bytes.resize(height * width * kPixelBytes);
}

void refuse_variant(const char* variant) {
  fail("cannot decode {}: save the image in another form", variant);
}

void register_image_decoder_op(OpRegistry& r) {
  r.define(op::ImageDecoder).shape(decoder_shape).kernel(decoder_kernel).with(Trait::MakesOutputs);
}

}  // namespace plait
