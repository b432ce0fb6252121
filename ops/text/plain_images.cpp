// The image formats that need no library: uncompressed BMP, and PBM, PGM and PPM.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "ops/text/image_formats.h"

namespace plait {
namespace {

// A sample from [0, largest] to [0, 255].
uint8_t to_byte(uint64_t sample, uint64_t largest) {
  return static_cast<uint8_t>((std::min(sample, largest) * 255 + largest / 2) / largest);
}

// Little-endian. What lies past the end of the file reads as 0.
uint32_t number_at(FileBytes file, size_t offset, int bytes) {
  uint32_t number = 0;
  for (int i = 0; i < bytes && offset + i < file.size(); ++i)
    number |= uint32_t{file[offset + i]} << (8 * i);
  return number;
}

// The index-th sample of a row, where several fit in a byte and the first takes the highest bits.
uint32_t packed_sample(const uint8_t* row, int64_t index, int bits) {
  return row[index * bits / 8] >> (8 - bits - index * bits % 8) & ((1 << bits) - 1);
}

struct BmpHeader {
  static constexpr uint32_t kUncompressed = 0, kRunLength8 = 1, kRunLength4 = 2, kBitFields = 3;
  static constexpr size_t kOs2PaletteOffset = 26;

  explicit BmpHeader(FileBytes file)
      : pixels_offset(number_at(file, 10, 4)),
        palette_offset(14 + size_t{number_at(file, 14, 4)}),
        width(static_cast<int32_t>(number_at(file, 18, 4))),
        height(static_cast<int32_t>(number_at(file, 22, 4))),
        bits(static_cast<int>(number_at(file, 28, 2))),
        compression(number_at(file, 30, 4)) {
    if (bits == 16) masks = {0x7C00, 0x03E0, 0x001F};
    for (int i = 0; i < 3 && compression == kBitFields; ++i)
      masks[i] = number_at(file, 54 + 4 * i, 4);
  }

  bool is_supported() const {
    const bool known_depth =
        bits == 1 || bits == 4 || bits == 8 || bits == 16 || bits == 24 || bits == 32;
    return known_depth && palette_offset >= 54 && width > 0 && height != 0 &&
           (compression == kUncompressed || compression == kBitFields) &&
           std::ranges::count(masks, 0) == 0;
  }

  size_t pixels_offset;
  size_t palette_offset;
  int64_t width;
  /// Negative if the rows are stored from the top down.
  int64_t height;
  int bits;
  uint32_t compression;
  /// Which bits of a colour are red, green and blue.
  std::array<uint32_t, 3> masks = {0xFF0000, 0x00FF00, 0x0000FF};
};

// Reads the decimal numbers of a PNM file, between which there are spaces and comments.
class PnmText {
 public:
  explicit PnmText(FileBytes text) : rest_(text) {}

  /// Negative if there is none.
  int64_t number(int max_digits = 9) {
    skip_blanks();
    int64_t value = -1;
    for (int i = 0; i < max_digits && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; ++i) {
      value = std::max<int64_t>(value, 0) * 10 + (rest_[0] - '0');
      rest_ = rest_.subspan(1);
    }
    return value;
  }

  /// What follows the one blank after the last number.
  FileBytes raster() const { return rest_.empty() ? rest_ : rest_.subspan(1); }

 private:
  void skip_blanks() {
    for (bool in_comment = false; !rest_.empty(); rest_ = rest_.subspan(1)) {
      const uint8_t byte = rest_[0];
      in_comment = byte == '#' || (in_comment && byte != '\n' && byte != '\r');
      if (!in_comment && byte > ' ') return;
    }
  }

  FileBytes rest_;
};

}  // namespace

Decoded decode_bmp(FileBytes file) {
  const BmpHeader bmp(file);
  if (bmp.palette_offset == BmpHeader::kOs2PaletteOffset) refuse_variant("a BMP file of OS/2");
  if (bmp.compression == BmpHeader::kRunLength8 || bmp.compression == BmpHeader::kRunLength4) {
    refuse_variant("a BMP file with run-length encoding");
  }
  if (!bmp.is_supported() || bmp.pixels_offset > file.size()) return std::nullopt;
  const int64_t rows = std::abs(bmp.height);
  const int64_t row_bytes = (bmp.width * bmp.bits + 31) / 32 * 4;
  const FileBytes pixels = file.subspan(bmp.pixels_offset);
  if (std::ssize(pixels) / row_bytes < rows) return std::nullopt;

  Picture picture(rows, bmp.width);
  for (int64_t row = 0; row < rows; ++row) {
    const FileBytes stored = pixels.subspan((bmp.height < 0 ? row : rows - 1 - row) * row_bytes);
    for (int64_t column = 0; column < bmp.width; ++column) {
      const uint32_t colour =
          bmp.bits > 8
              ? number_at(stored, column * bmp.bits / 8, bmp.bits / 8)
              : number_at(file,
                          bmp.palette_offset + 4 * packed_sample(stored.data(), column, bmp.bits),
                          3);
      for (int i = 0; i < 3; ++i) {
        const int shift = std::countr_zero(bmp.masks[i]);
        picture.pixel(row, column)[i] =
            to_byte((colour & bmp.masks[i]) >> shift, bmp.masks[i] >> shift);
      }
    }
  }
  return picture;
}

// P1, P2 and P3 are black and white, grey and colour, as text. P4, P5 and P6 are the same in
// binary.
Decoded decode_pnm(FileBytes file) {
  if (file.size() < 2 || file[1] < '1' || file[1] > '6') return std::nullopt;
  const bool binary = file[1] >= '4';
  const bool bitmap = file[1] == '1' || file[1] == '4';
  const int channels = file[1] == '3' || file[1] == '6' ? 3 : 1;
  PnmText text(file.subspan(2));
  const int64_t width = text.number();
  const int64_t height = text.number();
  const int64_t largest = bitmap ? 1 : text.number();
  if (width <= 0 || height <= 0 || largest <= 0 || largest > 0xFFFF) return std::nullopt;
  const int sample_bits = largest < 256 ? 8 : 16;
  const int bits = bitmap ? 1 : sample_bits;
  const int64_t row_bytes = binary ? (width * channels * bits + 7) / 8 : width * channels;
  const FileBytes raster = text.raster();
  if (std::ssize(raster) / row_bytes < height) return std::nullopt;

  const auto sample_at = [&](int64_t row, int64_t index) -> int64_t {
    if (!binary) return bitmap ? text.number(1) : text.number();
    const uint8_t* stored = &raster[row * row_bytes];
    return bits == 16 ? stored[2 * index] << 8 | stored[2 * index + 1]
                      : packed_sample(stored, index, bits);
  };
  Picture picture(height, width);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t index = 0; index < width * channels; ++index) {
      const int64_t sample = sample_at(row, index);
      if (sample < 0) return std::nullopt;
      // In a bitmap, 1 is black. A grey sample fills all three channels.
      std::fill_n(picture.pixel(row, index / channels) + index % channels, 3 / channels,
                  to_byte(bitmap ? sample == 0 : sample, largest));
    }
  }
  return picture;
}

}  // namespace plait
