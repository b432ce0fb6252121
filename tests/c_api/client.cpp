// A program written for ONNX Runtime. It prints all that it learns, and a test compares what
// it prints on the two libraries. Its argument is the folder of the models.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

namespace {

using Shape = std::vector<int64_t>;

template <class... Things>
void say(const Things&... things) {
  ((std::cout << things << ' '), ...) << '\n';
}

template <class Items>
std::string list(const Items& items) {
  std::string text = "[";
  for (const auto& item : items) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(item)>>) {
      text += std::to_string(item) + ",";
    } else {
      text += std::string(item) + ",";
    }
  }
  return text + "]";
}

template <class Action>
void say_error(const char* what, const Action& action) {
  try {
    action();
    say(what, "succeeds");
  } catch (const Ort::Exception& error) {
    say(what, "fails with", error.GetOrtErrorCode());
  }
}

std::string describe(const Ort::TypeInfo& type) {
  switch (type.GetONNXType()) {
    case ONNX_TYPE_SEQUENCE:
      return "sequence of " + describe(type.GetSequenceTypeInfo().GetSequenceElementType());
    case ONNX_TYPE_OPTIONAL:
      return "optional " + describe(type.GetOptionalTypeInfo().GetOptionalElementType());
    case ONNX_TYPE_MAP:
      return "map from " + std::to_string(type.GetMapTypeInfo().GetMapKeyType()) + " to " +
             describe(type.GetMapTypeInfo().GetMapValueType());
    default:
      const auto tensor = type.GetTensorTypeAndShapeInfo();
      return std::to_string(tensor.GetElementType()) + list(tensor.GetShape()) +
             list(tensor.GetSymbolicDimensions());
  }
}

template <class T>
std::string elements(const Ort::Value& value, size_t count) {
  return list(std::vector<T>(value.GetTensorData<T>(), value.GetTensorData<T>() + count));
}

std::string show(const Ort::Value& value) {
  if (!value.HasValue()) return "nothing";
  std::string text;
  if (!value.IsTensor()) {
    for (size_t i = 0; i < value.GetCount(); ++i) {
      text += show(value.GetValue(static_cast<int>(i), Ort::AllocatorWithDefaultOptions())) + ";";
    }
    return "{" + text + "}";
  }
  const auto info = value.GetTensorTypeAndShapeInfo();
  const size_t count = info.GetElementCount();
  text = list(info.GetShape());
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    return text + elements<float>(value, count);
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64)
    return text + elements<int64_t>(value, count);
  std::string joined(value.GetStringTensorDataLength(), ' ');
  std::vector<size_t> offsets(count);
  value.GetStringTensorContent(joined.data(), joined.size(), offsets.data(), count);
  return text + joined + list(offsets) + value.GetStringTensorElement(count - 1);
}

template <class T>
Ort::Value tensor_on(std::vector<T>& values, const Shape& shape) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(memory, values.data(), values.size(), shape.data(), shape.size());
}

Ort::Value strings(const std::vector<const char*>& texts) {
  const auto size = static_cast<int64_t>(texts.size());
  Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &size, 1,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(texts.data(), texts.size());
  return value;
}

void describe_model(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session.GetInputCount(); ++i)
    say("input", session.GetInputNames()[i], describe(session.GetInputTypeInfo(i)));
  for (size_t i = 0; i < session.GetOutputCount(); ++i)
    say("output", session.GetOutputNames()[i], describe(session.GetOutputTypeInfo(i)));
  for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i) {
    say("initializer", session.GetOverridableInitializerNameAllocated(i, allocator).get(),
        describe(session.GetOverridableInitializerTypeInfo(i)));
  }
  const Ort::ModelMetadata about = session.GetModelMetadata();
  say(about.GetProducerNameAllocated(allocator).get(), about.GetGraphNameAllocated(allocator).get(),
      about.GetDomainAllocated(allocator).get(), about.GetDescriptionAllocated(allocator).get(),
      about.GetVersion(), !about.LookupCustomMetadataMapAllocated("absent", allocator));
  for (const auto& key : about.GetCustomMetadataMapKeysAllocated(allocator))
    say(key.get(), about.LookupCustomMetadataMapAllocated(key.get(), allocator).get());
}

// The model of the next four gives y = x + bias, x itself, and a constant.
const char* const kX = "x";
const char* const kOutputs[] = {"y", "same", "constant"};

void run_tensors(Ort::Session& session) {
  std::vector<float> x{1, 2, 3, 4, 5, 6}, bias{10, 20, 30}, y(6), none;
  const Ort::Value inputs[] = {tensor_on(x, {2, 3}), tensor_on(bias, {3})};
  const char* const names[] = {"x", "bias"};
  for (const size_t count : {1, 2, 1}) {
    for (Ort::Value& output : session.Run({}, names, inputs, count, kOutputs, 3)) {
      say(show(output));
      output.GetTensorMutableData<float>()[0] = -1;  // which must reach no input or weight
    }
  }
  say(list(x));
  Ort::Value buffer = tensor_on(y, {2, 3});
  session.Run({}, names, inputs, 1, kOutputs, &buffer, 1);
  say(list(y), buffer.At<float>({1, 1}), buffer.GetTensorSizeInBytes(),
      buffer.GetTensorMemoryInfo().GetAllocatorName());
  const Ort::Value empty = tensor_on(none, {0, 3});
  say(show(session.Run({}, names, &empty, 1, kOutputs, 1)[0]));
}

void run_bound(Ort::Session& session) {
  std::vector<float> x{1, 2, 3}, y(3);
  Ort::IoBinding binding(session);
  binding.BindInput("x", tensor_on(x, {1, 3}));
  binding.BindOutput("constant", Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU));
  binding.BindOutput("y", tensor_on(y, {1, 3}));
  for (int i = 0; i < 2; ++i, x[0] = 7) {
    session.Run({}, binding);
    binding.SynchronizeOutputs();
    say(list(y), list(binding.GetOutputNames()), show(binding.GetOutputValues()[0]));
  }
  binding.ClearBoundOutputs();
  say(binding.GetOutputValues().size());
  binding.BindOutput("y", tensor_on(x, {1, 3}));
  session.Run({}, binding);
  say("in place", list(x));
}

void run_on_threads(Ort::Session& session) {
  std::vector<float> x{1, 2, 3};
  const Ort::Value input = tensor_on(x, {1, 3});
  const auto run = [&] { return show(session.Run({}, &kX, &input, 1, kOutputs, 1)[0]); };
  auto other = std::async(std::launch::async, run);
  say(run(), other.get());

  std::promise<size_t> done;
  Ort::Value output{nullptr};
  const Ort::RunOptions options;
  const auto finish = [](void* promise, OrtValue**, size_t count, OrtStatus* status) {
    static_cast<std::promise<size_t>*>(promise)->set_value(Ort::Status(status).IsOK() ? count : 9);
  };
  session.RunAsync(options, &kX, &input, 1, kOutputs, &output, 1, finish, &done);
  say(done.get_future().get());
  say(show(output));
}

void run_with_a_scalar(Ort::Env& env, const std::string& folder) {
  Ort::Session session(env, (folder + "/scalar.onnx").c_str(), {});
  std::vector<float> x{2};
  for (const Shape& shape : {Shape{}, Shape{1}}) {
    const Ort::Value input = tensor_on(x, shape);
    say(show(session.Run({}, &kX, &input, 1, kOutputs, 1)[0]));
  }
}

void make_mistakes(Ort::Env& env, Ort::Session& session, const std::string& folder) {
  std::vector<float> x(6);
  std::vector<int64_t> integers(6);
  const auto run = [&](const char* name, const Ort::Value& value, const char* output = "y") {
    session.Run({}, &name, &value, 1, &output, 1);
  };
  say_error("a wrong shape", [&] { run("x", tensor_on(x, {3, 2})); });
  say_error("a wrong type", [&] { run("x", tensor_on(integers, {2, 3})); });
  say_error("a wrong input", [&] { run("z", tensor_on(x, {2, 3})); });
  say_error("a wrong output", [&] { run("x", tensor_on(x, {2, 3}), "z"); });
  say_error("too little memory", [&] { tensor_on(x, {3, 3}); });
  say_error("a negative size", [&] { tensor_on(x, {-1, 3}); });
  say_error("a place outside", [&] { tensor_on(x, {2, 3}).At<float>({2, 0}); });
  say_error("a string outside", [&] { strings({"a"}).GetStringTensorElementLength(1); });
  say_error("no file", [&] { Ort::Session(env, (folder + "/absent").c_str(), {}); });
  say_error("no model", [&] { Ort::Session(env, "\xff\xff text", 7, {}); });
  Ort::RunOptions options;
  const Ort::Value input = tensor_on(x, {2, 3});
  const auto run_with_options = [&] { session.Run(options, &kX, &input, 1, kOutputs, 1); };
  options.SetRunTag("tag").SetRunLogSeverityLevel(4).SetTerminate();
  say_error(options.GetRunTag(), run_with_options);
  options.UnsetTerminate();
  say_error("without terminate", run_with_options);
}

void run_containers(Ort::Session& session) {
  std::vector<float> first{1, 2}, second{3, 4};
  std::vector<Ort::Value> items, inputs;
  items.push_back(tensor_on(first, {2}));
  items.push_back(tensor_on(second, {2}));
  inputs.push_back(strings({"one", "", "x"}));
  inputs[0].FillStringTensorElement("three", 2);
  std::copy_n("two", 3, inputs[0].GetResizedStringTensorElementBuffer(1, 3));
  inputs.push_back(Ort::Value::CreateSequence(items));
  inputs.push_back(Ort::Value::CreateMap(strings({"b", "c"}), items[1]));
  items.clear();
  say(describe(inputs[1].GetTypeInfo()).substr(0, 13), show(inputs[2]));
  const char* const names[] = {"words", "items", "counts"};
  const char* const outputs[] = {"upper", "longer", "maps", "has", "passed"};
  for (const Ort::Value& output : session.Run({}, names, inputs.data(), 3, outputs, 5))
    say(show(output));
}

void use_allocators(const Ort::Session& session) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  static int live = 0;
  static const OrtMemoryInfo* const info = memory;
  OrtAllocator counting{.version = ORT_API_VERSION,
                        .Alloc = [](OrtAllocator*, size_t bytes) { return ++live, malloc(bytes); },
                        .Free = [](OrtAllocator*, void* pointer) { --live, free(pointer); },
                        .Info = [](const OrtAllocator*) { return info; }};
  counting.Reserve = counting.Alloc;
  {
    const int64_t size = 5;
    const Ort::Value value = Ort::Value::CreateTensor<float>(&counting, &size, 1);
    const auto name = session.GetInputNameAllocated(0, &counting);
    say(live, name.get());
  }
  Ort::Allocator own(session, memory);
  Ort::MemoryAllocation block = own.GetAllocation(100);
  std::fill_n(static_cast<char*>(block.get()), 100, 'a');
  say(live, own.GetInfo().GetAllocatorName(), own.GetInfo().GetDeviceType());
}

}  // namespace

int main(int, char** arguments) {
  const std::string folder = arguments[1];
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "client");
  say(Ort::GetAvailableProviders().back());
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableMemPattern();
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  say(options.Clone().GetConfigEntry("session.intra_op.allow_spinning"),
      options.HasConfigEntry("absent"));

  Ort::Session tensors(env, (folder + "/tensors.onnx").c_str(), options);
  describe_model(tensors);
  run_tensors(tensors);
  run_bound(tensors);
  run_on_threads(tensors);
  run_with_a_scalar(env, folder);
  make_mistakes(env, tensors, folder);
  use_allocators(tensors);

  options.AddFreeDimensionOverrideByName("count", 3);
  std::ifstream file(folder + "/containers.onnx", std::ios::binary);
  // The bytes are gone before the session runs.
  Ort::Session containers = [&] {
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    return Ort::Session(env, bytes.data(), bytes.size(), options);
  }();
  describe_model(containers);
  run_containers(containers);
}
