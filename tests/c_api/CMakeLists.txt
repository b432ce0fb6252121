# The tests' client is built as its users would: for ONNX Runtime's own library. With new dtags,
# LD_LIBRARY_PATH can then put plait's in its place.
find_library(ONNXRUNTIME_LIBRARY onnxruntime)
if(ONNXRUNTIME_LIBRARY AND TARGET plait_onnxruntime AND NOT PLAIT_SANITIZE)
  add_executable(onnxruntime_client client.cpp)
  target_include_directories(onnxruntime_client SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_compile_options(onnxruntime_client PRIVATE -O0 -fsanitize=address)
  target_link_options(onnxruntime_client PRIVATE -fsanitize=address -Wl,--enable-new-dtags)
  target_link_libraries(onnxruntime_client PRIVATE ${ONNXRUNTIME_LIBRARY})
  add_dependencies(onnxruntime_client plait_onnxruntime)
endif()
