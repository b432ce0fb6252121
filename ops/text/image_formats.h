// A decoder for each format of image file.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace plait {

using FileBytes = std::span<const uint8_t>;

/// Rows from the top down. A pixel is red, green and blue, and then a byte that is not used.
struct Picture {
  static constexpr int kPixelBytes = 4;

  /// Throws if it would be unreasonably large, before anything is allocated.
  Picture(int64_t height, int64_t width);
  uint8_t* pixel(int64_t row, int64_t column) {
    return &bytes[(row * width + column) * kPixelBytes];
  }

  int64_t height;
  int64_t width;
  std::vector<uint8_t> bytes;
};

/// Empty if the file is damaged.
using Decoded = std::optional<Picture>;
/// For a sound file that cannot be decoded, which an empty image would pass off as damaged.
[[noreturn]] void refuse_variant(const char* variant);

Decoded decode_bmp(FileBytes file);
Decoded decode_pnm(FileBytes file);

/// These load a library on first use, and throw if it is missing.
Decoded decode_jpeg(FileBytes file);
Decoded decode_jpeg2000(FileBytes file);
Decoded decode_png(FileBytes file);
Decoded decode_tiff(FileBytes file);
Decoded decode_webp(FileBytes file);

}  // namespace plait
