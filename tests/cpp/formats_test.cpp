#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <set>

#include "formats/byte_source.h"
#include "formats/npy.h"
#include "formats/onnx/save.h"
#include "formats/safetensors.h"
#include "ir/convert.h"
#include "plait/atomic_file.h"
#include "plait/plait.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

class Folder {
 public:
  Folder() { fs::create_directories(path_); }
  ~Folder() { fs::remove_all(path_); }

  std::string operator/(const char* name) const { return path_ / name; }
  std::set<std::string> names() const {
    std::set<std::string> found;
    for (const auto& entry : fs::directory_iterator(path_)) found.insert(entry.path().filename());
    return found;
  }

 private:
  fs::path path_ = fs::temp_directory_path() / ("plait-formats-" + std::to_string(getpid()));
};

std::string content_of(const std::string& path) {
  const ByteSource file(path);
  return file.read(0, file.size());
}

const Tensor kMatrix({2, 3}, {0.F, 1.F, 2.F, 3.F, 4.F, 5.F});
const Tensor kWords({2}, Strings{"größe 層", ""});

TEST_CASE("an atomic file appears only when it is committed", "[formats]") {
  const Folder folder;
  write_atomically(folder / "file", "old");
  AtomicFile(folder / "file").write("new");
  CHECK(content_of(folder / "file") == "old");
  CHECK(folder.names() == std::set<std::string>{"file"});
}

TEST_CASE("a link to an open descriptor is written through, not replaced", "[formats]") {
  const Folder folder;
  const int descriptor = ::open((folder / "file").c_str(), O_WRONLY | O_CREAT, 0600);
  fs::create_symlink("/proc/self/fd/" + std::to_string(descriptor), folder / "stdout");
  write_atomically(folder / "stdout", "text");
  ::close(descriptor);
  CHECK(fs::is_symlink(folder / "stdout"));
  CHECK(content_of(folder / "file") == "text");
}

TEST_CASE("weights that do not fit go to a side file, which a second save replaces", "[formats]") {
  const Folder folder;
  for (const float fill : {1.F, 2.F}) {
    const Tensor w({1001}, std::vector<float>(1001, fill));
    Builder b;
    b.output("y", b.weight("w", w) + b.constant(w));
    save_onnx(graph_of(b.build()), folder / "m.onnx", 4000);
    CHECK(folder.names() == std::set<std::string>{"m.onnx", "m.onnx.data"});
    CHECK(fs::file_size(folder / "m.onnx") < 1000);
    CHECK(Session(folder / "m.onnx").run({})["y"].values<float>().back() == 2 * fill);
  }
}

TEST_CASE("an archive that NumPy wrote is read in every layout", "[formats]") {
  const NamedTensors arrays = read_npz(PLAIT_TEST_DATA "/layouts.npz");
  for (const char* name : {"plain", "fortran", "big_endian"})
    CHECK(identical(arrays[name], kMatrix));
  CHECK(identical(arrays["words"], kWords));
  CHECK(identical(arrays["bytes"], Tensor({2}, Strings{"ab", "c"})));
  CHECK(identical(arrays["scalar"], Tensor::scalar(true)));
  CHECK(arrays["empty"].shape() == Shape{0, 3});
}

TEST_CASE("arrays come back from an archive, and no damage goes unnoticed", "[formats]") {
  const Folder folder;
  const std::string path = folder / "a.npz";
  for (const bool compress : {false, true}) {
    write_npz(path, {{"a/b", kMatrix.astype(DType::BFloat16)}, {"words", kWords}}, compress);
    CHECK(identical(read_npz(path)["a/b"], kMatrix));
    CHECK(identical(read_npz(path)["words"], kWords));
    const std::string whole = content_of(path);
    for (size_t i = 0; i < whole.size(); ++i) {
      std::string damaged = whole;
      damaged[i] ^= 0x55;
      std::ofstream(path) << damaged;
      try {
        const Tensor matrix = read_npz(path)["a/b"];
        CHECK(identical(matrix, kMatrix));
      } catch (const Error&) {
        // Either the array is right, or the file is refused.
      }
    }
    std::ofstream(path) << whole.substr(0, whole.size() / 2);
    CHECK_THROWS_WITH(read_npz(path), ContainsSubstring("truncated"));
  }
}

TEST_CASE("an archive may hold no arrays, or names as exporters give them", "[formats]") {
  const Folder folder;
  const std::string path = folder / "a.npz";
  write_npz(path, {});
  CHECK(read_npz(path).empty());
  write_npz(path, {{"/layer.0/Add_output_0", kMatrix}, {"größe", Tensor(DType::Int8, {0})}});
  CHECK(identical(read_npz(path)["/layer.0/Add_output_0"], kMatrix));
  CHECK(read_npz(path)["größe"].shape() == Shape{0});
}

TEST_CASE("an archive whose entries share their data is refused", "[formats]") {
  const Folder folder;
  const std::string path = folder / "a.npz";
  write_npz(path, {{"a", Tensor(DType::UInt8, {1000})}});
  const std::string whole = content_of(path);
  const size_t start = whole.find("PK\1\2"), end = whole.find("PK\5\6");
  const std::string entry = whole.substr(start, end - start);
  const auto with_entries = [&](const std::string& directory) {
    const uint16_t count = directory.size() / entry.size();
    const uint32_t numbers[] = {0, count * 0x10001U, uint32_t(directory.size()), uint32_t(start)};
    std::ofstream(path) << whole.substr(0, start) << directory << "PK\5\6"
                        << std::string_view(reinterpret_cast<const char*>(numbers), sizeof numbers)
                        << std::string(2, '\0');
    return read_npz(path);
  };
  CHECK(with_entries(entry)["a"].size() == 1000);
  CHECK_THROWS_WITH(with_entries(entry + entry), ContainsSubstring("more than the whole file"));
}

TEST_CASE("safetensors files have the layout of the specification", "[formats]") {
  const Folder folder;
  const std::string path = folder / "a.safetensors";
  const std::string header =
      R"({"__metadata__":{"step":"7"},"w":{"data_offsets":[0,4],"dtype":"I16","shape":[2]}}      )";
  const std::string file =
      std::string("\x58\0\0\0\0\0\0\0", 8) + header + std::string("\1\0\2\0", 4);
  const Tensor w({2}, std::vector<int16_t>{1, 2});
  write_safetensors(path, {{{"w", w}}, {{"step", "7"}}});
  CHECK(content_of(path) == file);
  CHECK(identical(read_safetensors(path).tensors["w"], w));
  CHECK(read_safetensors(path).metadata.at("step") == "7");

  std::ofstream(path) << std::string(file).replace(file.find("[2]}}  "), 7, "[2.5]}}");
  CHECK_THROWS_WITH(read_safetensors(path), ContainsSubstring("whole numbers"));

  for (size_t length = 0; length < file.size(); ++length) {
    std::ofstream(path) << file.substr(0, length);
    CHECK_THROWS_WITH(read_safetensors(path), ContainsSubstring("a.safetensors"));
  }
}

}  // namespace
}  // namespace plait
