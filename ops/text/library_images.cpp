// The image formats that a library decodes. Each library is loaded when its format is first met, so
// plait starts without any; and a format whose header the build did not find is refused by name.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/library_folder.h"
#include "ops/text/image_formats.h"
#include "plait/op/check.h"

#if __has_include(<turbojpeg.h>)
#include <turbojpeg.h>
#endif
#if __has_include(<png.h>)
#include <png.h>
#endif
#if __has_include(<webp/decode.h>)
#include <webp/decode.h>
#endif
#if __has_include(<tiffio.h>)
#include <tiffio.h>
#endif
#if __has_include(<openjpeg-2.5/openjpeg.h>)
#include <openjpeg-2.5/openjpeg.h>
#endif

/// A function of a Library, with the type that its header gives it.
#define FUNCTION(library, name) reinterpret_cast<decltype(&(name))>((library).symbol(#name))

namespace plait {
namespace {

// A shared library that stays loaded.
class Library {
 public:
  Library(const char* file, const char* format)
      : file_(file), handle_(dlopen(bundled_or_system(file).c_str(), RTLD_NOW | RTLD_LOCAL)) {
    require(handle_ != nullptr, "decoding {} needs the library {}, which is not installed", format,
            file);
  }

  void* symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    require(address != nullptr, "{} is too old: it has no {}", file_, name);
    return address;
  }

 private:
  const char* file_;
  void* handle_;
};

[[maybe_unused, noreturn]] void refuse_format(const char* format, const char* package) {
  fail("decoding {} needs {}, which was not installed when plait was built", format, package);
}

// Gives the object to `release` when it goes out of scope.
template <class T, class Release>
std::unique_ptr<T, Release> owned(T* object, Release release) {
  return {object, release};
}

// Serves a file in memory to a library that reads through callbacks.
struct Cursor {
  static Cursor& of(void* cursor) { return *static_cast<Cursor*>(cursor); }

  size_t read(void* target, size_t wanted) {
    if (position >= file.size()) return 0;
    const size_t count = std::min(wanted, file.size() - position);
    std::memcpy(target, &file[position], count);
    position += count;
    return count;
  }

  FileBytes file;
  size_t position = 0;
};

}  // namespace

Decoded decode_jpeg([[maybe_unused]] FileBytes file) {
#if __has_include(<turbojpeg.h>)
  static const Library jpeg("libturbojpeg.so.0", "JPEG");
  const auto decoder = owned(FUNCTION(jpeg, tjInitDecompress)(), FUNCTION(jpeg, tjDestroy));
  int width = 0, height = 0, subsampling = 0, colour_space = 0;
  if (!decoder ||
      FUNCTION(jpeg, tjDecompressHeader3)(decoder.get(), file.data(), file.size(), &width, &height,
                                          &subsampling, &colour_space) != 0) {
    return std::nullopt;
  }
  Picture picture(height, width);
  const bool inks = colour_space == TJCS_CMYK || colour_space == TJCS_YCCK;
  if (FUNCTION(jpeg, tjDecompress2)(decoder.get(), file.data(), file.size(), picture.bytes.data(),
                                    width, 0, height, inks ? TJPF_CMYK : TJPF_RGBX, 0) != 0) {
    return std::nullopt;
  }
  // Inks are stored inverted, so a colour is the product of its own and the black one.
  for (size_t at = 0; inks && at < picture.bytes.size(); at += Picture::kPixelBytes) {
    uint8_t* pixel = &picture.bytes[at];
    for (int i = 0; i < 3; ++i) pixel[i] = static_cast<uint8_t>((pixel[i] * pixel[3] + 127) / 255);
  }
  return picture;
#else
  refuse_format("JPEG", "libjpeg-turbo");
#endif
}

Decoded decode_png([[maybe_unused]] FileBytes file) {
#if __has_include(<png.h>)
  static const Library png("libpng16.so.16", "PNG");
  png_image image{.version = PNG_IMAGE_VERSION};
  const auto reading = owned(&image, FUNCTION(png, png_image_free));
  if (!FUNCTION(png, png_image_begin_read_from_memory)(&image, file.data(), file.size()))
    return std::nullopt;
  image.format = PNG_FORMAT_RGBA;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Picture picture(image.height, image.width);
  if (!FUNCTION(png, png_image_finish_read)(&image, nullptr, picture.bytes.data(), 0, nullptr))
    return std::nullopt;
  return picture;
#else
  refuse_format("PNG", "libpng");
#endif
}

Decoded decode_webp([[maybe_unused]] FileBytes file) {
#if __has_include(<webp/decode.h>)
  static const Library webp("libwebp.so.7", "WebP");
  int width = 0, height = 0;
  if (!FUNCTION(webp, WebPGetInfo)(file.data(), file.size(), &width, &height)) return std::nullopt;
  // The extended header's flags follow its name and size, and bit 1 marks an animation.
  if (file.size() > 20 && file[15] == 'X' && (file[20] & 2))
    refuse_variant("an animated WebP file");
  Picture picture(height, width);
  if (!FUNCTION(webp, WebPDecodeRGBAInto)(file.data(), file.size(), picture.bytes.data(),
                                          picture.bytes.size(), width * Picture::kPixelBytes)) {
    return std::nullopt;
  }
  return picture;
#else
  refuse_format("WebP", "libwebp");
#endif
}

#if __has_include(<tiffio.h>)
namespace {

TIFF* open_tiff(const Library& tiff, Cursor& cursor) {
  const auto options =
      owned(FUNCTION(tiff, TIFFOpenOptionsAlloc)(), FUNCTION(tiff, TIFFOpenOptionsFree));
  const auto stay_silent = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  FUNCTION(tiff, TIFFOpenOptionsSetErrorHandlerExtR)(options.get(), stay_silent, nullptr);
  FUNCTION(tiff, TIFFOpenOptionsSetWarningHandlerExtR)(options.get(), stay_silent, nullptr);
  const auto read = [](void* source, void* target, tmsize_t size) -> tmsize_t {
    return static_cast<tmsize_t>(Cursor::of(source).read(target, size));
  };
  const auto write = [](void*, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto seek = [](void* source, toff_t offset, int whence) -> toff_t {
    auto& [file, position] = Cursor::of(source);
    if (whence == SEEK_CUR) offset += position;
    if (whence == SEEK_END) offset += file.size();
    position = offset;
    return position;
  };
  const auto close = [](void*) { return 0; };
  const auto size = [](void* source) -> toff_t { return Cursor::of(source).file.size(); };
  return FUNCTION(tiff, TIFFClientOpenExt)("image", "rm", &cursor, read, write, seek, close, size,
                                           nullptr, nullptr, options.get());
}

}  // namespace
#endif

Decoded decode_tiff([[maybe_unused]] FileBytes file) {
#if __has_include(<tiffio.h>)
  static const Library tiff("libtiff.so.6", "TIFF");
  Cursor cursor{file};
  const auto image = owned(open_tiff(tiff, cursor), FUNCTION(tiff, TIFFClose));
  if (!image) return std::nullopt;
  uint32_t width = 0, height = 0;
  FUNCTION(tiff, TIFFGetField)(image.get(), TIFFTAG_IMAGEWIDTH, &width);
  FUNCTION(tiff, TIFFGetField)(image.get(), TIFFTAG_IMAGELENGTH, &height);
  Picture picture(height, width);
  // Each pixel is a word with red in its lowest byte.
  auto* words = reinterpret_cast<uint32_t*>(picture.bytes.data());
  if (!FUNCTION(tiff, TIFFReadRGBAImageOriented)(image.get(), width, height, words,
                                                 ORIENTATION_TOPLEFT, 1)) {
    return std::nullopt;
  }
  return picture;
#else
  refuse_format("TIFF", "libtiff");
#endif
}

#if __has_include(<openjpeg-2.5/openjpeg.h>)
namespace {

void attach(const Library& j2k, opj_stream_t* stream, Cursor& cursor) {
  FUNCTION(j2k, opj_stream_set_user_data)(stream, &cursor, nullptr);
  FUNCTION(j2k, opj_stream_set_user_data_length)(stream, cursor.file.size());
  FUNCTION(j2k, opj_stream_set_read_function)(stream, [](void* target, size_t size, void* source) {
    const size_t count = Cursor::of(source).read(target, size);
    return count > 0 ? count : static_cast<size_t>(-1);
  });
  FUNCTION(j2k, opj_stream_set_skip_function)(stream, [](OPJ_OFF_T distance, void* source) {
    Cursor::of(source).position += distance;
    return distance;
  });
  FUNCTION(j2k, opj_stream_set_seek_function)(stream, [](OPJ_OFF_T position, void* source) {
    Cursor::of(source).position = position;
    return OPJ_TRUE;
  });
}

// False if the plane is missing. One of lower resolution is stretched.
bool copy_plane(const opj_image_comp_t& plane, Picture& picture, int channel) {
  if (!plane.data || plane.w == 0 || plane.h == 0 || plane.prec == 0 || plane.prec > 31)
    return false;
  const int64_t largest = (int64_t{1} << plane.prec) - 1;
  const int64_t shift = plane.sgnd ? (largest + 1) / 2 : 0;
  for (int64_t row = 0; row < picture.height; ++row) {
    const OPJ_INT32* samples = plane.data + row * plane.h / picture.height * plane.w;
    for (int64_t column = 0; column < picture.width; ++column) {
      const int64_t sample = samples[column * plane.w / picture.width] + shift;
      picture.pixel(row, column)[channel] =
          static_cast<uint8_t>((sample * 255 + largest / 2) / largest);
    }
  }
  return true;
}

}  // namespace
#endif

Decoded decode_jpeg2000([[maybe_unused]] FileBytes file) {
#if __has_include(<openjpeg-2.5/openjpeg.h>)
  static const Library j2k("libopenjp2.so.7", "JPEG 2000");
  Cursor cursor{file};
  const auto stream =
      owned(FUNCTION(j2k, opj_stream_default_create)(OPJ_TRUE), FUNCTION(j2k, opj_stream_destroy));
  attach(j2k, stream.get(), cursor);
  const OPJ_CODEC_FORMAT container = file[0] == 0 ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K;
  const auto codec =
      owned(FUNCTION(j2k, opj_create_decompress)(container), FUNCTION(j2k, opj_destroy_codec));
  opj_dparameters_t parameters;
  FUNCTION(j2k, opj_set_default_decoder_parameters)(&parameters);
  opj_image_t* header = nullptr;
  const bool has_header = FUNCTION(j2k, opj_setup_decoder)(codec.get(), &parameters) &&
                          FUNCTION(j2k, opj_read_header)(stream.get(), codec.get(), &header);
  const auto image = owned(header, FUNCTION(j2k, opj_image_destroy));
  if (!has_header) return std::nullopt;
  Picture picture(image->y1 - image->y0, image->x1 - image->x0);
  if (!FUNCTION(j2k, opj_decode)(codec.get(), stream.get(), image.get())) return std::nullopt;
  if (image->color_space > OPJ_CLRSPC_GRAY) refuse_variant("a JPEG 2000 file in YCC or CMYK");
  for (int channel = 0; channel < 3; ++channel) {
    if (!copy_plane(image->comps[image->numcomps < 3 ? 0 : channel], picture, channel))
      return std::nullopt;
  }
  return picture;
#else
  refuse_format("JPEG 2000", "openjpeg");
#endif
}

}  // namespace plait
