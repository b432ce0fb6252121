# libFuzzer targets for the readers. `./dev fuzz` builds and runs them, with the sanitizers' preset.
# The other presets have them only so that clang-tidy knows their flags.
add_custom_target(fuzzers)
foreach(name onnx numpy safetensors tokenizer)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE plait_internal)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

# The mutator is not under test, and its coverage would only mislead.
target_sources(fuzz_onnx PRIVATE onnx_mutator.cpp)
set_property(SOURCE onnx_mutator.cpp PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,undefined)
target_link_libraries(fuzz_onnx PRIVATE ONNX::onnx $<LINK_ONLY:protobuf::libprotobuf>)
