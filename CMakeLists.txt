cmake_minimum_required(VERSION 3.29)
project(plait VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# In optimised code, GCC gives these only for correct uses of std::optional and std::vector.
add_compile_options(-Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow
                    -Wno-stringop-overread -Wno-dangling-reference)
if(PLAIT_SANITIZE)
  add_compile_options(-fsanitize=${PLAIT_SANITIZE} -fno-sanitize-recover=all
                      -Wno-unknown-warning-option -Wno-unknown-pragmas)
  add_link_options(-fsanitize=${PLAIT_SANITIZE})
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenMP REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

# The Builder's typed methods, in C++ and Python, come from the table of op signatures.
set(PLAIT_GENERATED ${PROJECT_BINARY_DIR}/generated)
set(generated_files
    ${PLAIT_GENERATED}/plait/op_options.h ${PLAIT_GENERATED}/plait/op_methods.inc
    ${PLAIT_GENERATED}/op_methods.cpp ${PLAIT_GENERATED}/op_signatures.inc
    ${PLAIT_GENERATED}/_op_methods.py)
add_custom_command(
  OUTPUT ${generated_files}
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/tools/generate_methods.py
          ${PROJECT_SOURCE_DIR}/ops/signatures.txt ${PLAIT_GENERATED}
  DEPENDS tools/generate_methods.py ops/signatures.txt
  COMMENT "Generating the Builder's methods")
add_custom_target(plait_generated DEPENDS ${generated_files})
# A plug-in serves the releases that differ only in their last number.
file(CONFIGURE OUTPUT ${PLAIT_GENERATED}/plait/release.h CONTENT
     "#pragma once\n#define PLAIT_RELEASE \"${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}\"\n")

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
     ir/*.cpp builder/*.cpp ops/*.cpp formats/*.cpp autodiff/*.cpp patterns/*.cpp runtime/*.cpp
     picture/*.cpp training/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/runtime/(cpu/onednn|cuda)/[^/]*$")
add_library(plait SHARED ${library_sources} ${generated_files})
add_library(plait::plait ALIAS plait)
add_dependencies(plait plait_generated)
target_compile_features(plait PUBLIC cxx_std_20)
target_include_directories(
  plait PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PLAIT_GENERATED}>"
               $<INSTALL_INTERFACE:include>
        PRIVATE ${PROJECT_SOURCE_DIR})
# ONNX's integer arithmetic wraps, so signed overflow must be defined.
target_compile_options(plait PRIVATE -fwrapv -fno-math-errno -fno-semantic-interposition)
target_link_options(plait PRIVATE -Wl,-Bsymbolic-functions)
target_link_options(plait PRIVATE -Wl,--wrap=_Znwm)  # see base/checked_new.cpp
if(PLAIT_SANITIZE)
  # ccache does not serve these builds. The sanitizers' own symbols are the program's to define.
  target_precompile_headers(
    plait PRIVATE <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory>
                  <mutex> <numeric> <optional> <ranges> <set> <span> <string> <unordered_map>
                  <variant> <vector>)
else()
  target_link_options(plait PRIVATE -Wl,--no-undefined)
endif()
target_link_libraries(
  plait PRIVATE ONNX::onnx hwy::hwy Eigen3::Eigen fmt::fmt nlohmann_json::nlohmann_json
                ZLIB::ZLIB OpenMP::OpenMP_CXX ${PCRE2_LIBRARY} ${CMAKE_DL_LIBS}
                $<LINK_ONLY:protobuf::libprotobuf>)
set_property(SOURCE base/version.cpp PROPERTY COMPILE_DEFINITIONS PLAIT_VERSION="${PROJECT_VERSION}")

add_subdirectory(extensions)

# Other projects use this build with find_package(plait), given -Dplait_DIR=<this build's folder>.
include(CMakePackageConfigHelpers)
export(TARGETS plait NAMESPACE plait:: FILE plaitConfig.cmake)
write_basic_package_version_file(plaitConfigVersion.cmake COMPATIBILITY SameMinorVersion)

# For the project's own programs, which also see the internal headers.
add_library(plait_internal INTERFACE)
target_include_directories(plait_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(plait_internal INTERFACE plait fmt::fmt)

add_subdirectory(runtime/cpu/onednn)
add_subdirectory(runtime/cuda)
add_subdirectory(cli)
add_dependencies(plait_cli plait_onednn)
add_subdirectory(python)
add_subdirectory(tools/packaging)
add_subdirectory(examples)
add_subdirectory(bench)
find_package(Catch2 3 CONFIG QUIET)
if(Catch2_FOUND)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(plait_tests EXCLUDE_FROM_ALL ${test_sources})
  target_compile_options(plait_tests PRIVATE -O0)  # tests compile three times as fast
  target_compile_definitions(plait_tests PRIVATE PLAIT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  set_property(SOURCE tests/cpp/bpe_test.cpp PROPERTY INCLUDE_DIRECTORIES
               ${PROJECT_SOURCE_DIR}/extensions)
  target_link_libraries(plait_tests PRIVATE plait_internal Catch2::Catch2WithMain hwy::hwy)
endif()
# `./dev try-installs` builds these outside the checkout. This gives clang-tidy their flags.
add_library(outside_project OBJECT EXCLUDE_FROM_ALL tests/install/project/plugin.cpp
                                                    tests/install/project/program.cpp)
target_link_libraries(outside_project PRIVATE plait::plait)
add_subdirectory(tests/cuda_emulator EXCLUDE_FROM_ALL)
add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
