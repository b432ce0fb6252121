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
# Collecting garbage would take GCC a twentieth of its time, and most files need less than this.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=400000>)
if(PLAIT_SANITIZE)
  add_compile_options(-fsanitize=${PLAIT_SANITIZE} -fno-sanitize-recover=all
                      -Wno-unknown-warning-option -Wno-unknown-pragmas)
  add_link_options(-fsanitize=${PLAIT_SANITIZE})
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenMP REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

# The Builder's typed methods, in C++ and Python, come from the table of op signatures.
set(PLAIT_GENERATED ${PROJECT_BINARY_DIR}/generated)
set(generated_files
    ${PLAIT_GENERATED}/plait/op_options.h ${PLAIT_GENERATED}/plait/op_methods.inc
    ${PLAIT_GENERATED}/op_methods.cpp
    ${PLAIT_GENERATED}/_op_methods.py)
add_custom_command(
  OUTPUT ${generated_files}
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/tools/generate_methods.py
          ${PROJECT_SOURCE_DIR}/ops/signatures.txt ${PLAIT_GENERATED}
  DEPENDS tools/generate_methods.py tools/signature_table.py ops/signatures.txt
  COMMENT "Generating the Builder's methods")
# So do the handles of ops and attributes. A folder may have a table of its private ops.
file(GLOB_RECURSE private_tables CONFIGURE_DEPENDS patterns/signatures.txt runtime/signatures.txt)
string(REPLACE ${PROJECT_SOURCE_DIR} ${PLAIT_GENERATED} handles "${private_tables}")
list(TRANSFORM handles REPLACE signatures.txt op_handles.h)
list(APPEND handles ${PLAIT_GENERATED}/op_handles.h ${PLAIT_GENERATED}/op_signatures.inc)
add_custom_command(
  OUTPUT ${handles}
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/tools/generate_handles.py ${PROJECT_SOURCE_DIR}
          ${PLAIT_GENERATED} ${PROJECT_SOURCE_DIR}/ops/signatures.txt ${private_tables}
  DEPENDS tools/generate_handles.py tools/signature_table.py ops/signatures.txt ${private_tables}
  COMMENT "Generating the handles of ops and attributes")
list(APPEND generated_files ${handles})
add_custom_target(plait_generated DEPENDS ${generated_files})
# A plug-in serves the releases that differ only in their last number.
file(CONFIGURE OUTPUT ${PLAIT_GENERATED}/plait/release.h CONTENT
     "#pragma once\n#define PLAIT_RELEASE \"${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}\"\n")

# Most of the time to compile a file would go to reading the same headers again. They are named in
# angle brackets, so that no checkout's path gets in, and ccache serves every checkout.
# GCC instantiates the templates that their inline functions use again for every file, so those
# functions are best kept small, and <cmath> out.
set(standard_headers <algorithm> <array> <atomic> <deque> <functional> <map> <memory> <mutex> <numeric>
                     <optional> <set> <span> <string> <unordered_map> <variant> <vector>)
set(op_headers ${standard_headers} <plait/op.h>)
set(internal_headers ${op_headers} <ir/op.h> <ir/graph.h>)
# For code whose time goes to the calls that it makes. It compiles a third faster.
set(light_optimization $<$<CONFIG:Release>:-O1>)

# A release compiles the target's files of one folder as a unity build, which instantiates their
# templates once. A file stays apart if it has what would leak into the next: a macro, a pragma, a
# using-directive or a plain enum.
function(compile_by_folder target)
  if(NOT CMAKE_BUILD_TYPE STREQUAL Release)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    file(STRINGS ${source} leaks REGEX "^(#define|#pragma GCC optimize|using namespace|enum [A-Z{])")
    if(NOT leaks)
      cmake_path(GET source PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER "in/${folder}" group)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
      list(APPEND grouped ${source})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                                             UNITY_BUILD_RELOCATABLE ON)
  # This is never built. It gives clang-tidy and editors the flags of each file.
  add_library(${target}_files OBJECT EXCLUDE_FROM_ALL ${grouped})
  foreach(property INCLUDE_DIRECTORIES LINK_LIBRARIES)
    get_property(value TARGET ${target} PROPERTY ${property})
    set_property(TARGET ${target}_files PROPERTY ${property} ${value})
  endforeach()
endfunction()

add_library(plait SHARED)
add_library(plait::plait ALIAS plait)
target_compile_features(plait PUBLIC cxx_std_20)
target_include_directories(
  plait INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PLAIT_GENERATED}>"
                  $<INSTALL_INTERFACE:include>)
target_link_options(plait PRIVATE -Wl,-Bsymbolic-functions)
target_link_options(plait PRIVATE -Wl,--wrap=_Znwm)  # see base/checked_new.cpp
if(NOT PLAIT_SANITIZE)  # The sanitizers' own symbols are the program's to define.
  target_link_options(plait PRIVATE -Wl,--no-undefined)
endif()
set(libraries ONNX::onnx hwy::hwy Eigen3::Eigen fmt::fmt nlohmann_json::nlohmann_json
              ZLIB::ZLIB OpenMP::OpenMP_CXX ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY} ${ZIP_LIBRARY}
              ${CMAKE_DL_LIBS} $<LINK_ONLY:protobuf::libprotobuf>)
target_link_libraries(plait PRIVATE ${libraries})

# A part of the library: the sources in FOLDERS, except for their subfolders in EXCEPT, compiled with
# one precompiled header and the same OPTIONS.
function(add_part name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "FOLDERS;PRECOMPILE;OPTIONS")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${arg_FOLDERS})
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "/(${arg_EXCEPT})/")
  endif()
  add_library(${name} OBJECT ${sources})
  add_dependencies(${name} plait_generated)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PRIVATE include ${PLAIT_GENERATED} ${PROJECT_SOURCE_DIR})
  target_precompile_headers(${name} PRIVATE ${arg_PRECOMPILE})
  # ONNX's integer arithmetic wraps, so signed overflow must be defined.
  target_compile_options(${name} PRIVATE -fwrapv -fno-math-errno -fno-semantic-interposition
                                         ${arg_OPTIONS})
  target_link_libraries(${name} PRIVATE ${libraries})
  target_sources(plait PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# Of an inline function the linker keeps the first copy, so the lightly optimised part comes last.
add_part(plait_base FOLDERS base ir runtime/cpu/simd PRECOMPILE ${standard_headers})
add_part(plait_core FOLDERS builder ops formats patterns runtime assembly
         EXCEPT "contrib|picture|simd|cuda" PRECOMPILE ${internal_headers})
# The shipped extensions are part of the library, so that nobody has to load them.
add_part(plait_extensions FOLDERS extensions generation EXCEPT cuda PRECOMPILE ${op_headers})
target_include_directories(plait_extensions PRIVATE extensions)
add_part(plait_light FOLDERS ops/contrib formats/picture autodiff training checkers
         PRECOMPILE ${internal_headers} OPTIONS ${light_optimization})
foreach(part plait_base plait_core plait_extensions plait_light)
  compile_by_folder(${part})
endforeach()
target_sources(plait_core PRIVATE ${PLAIT_GENERATED}/op_methods.cpp)
set_property(SOURCE base/version.cpp PROPERTY COMPILE_DEFINITIONS PLAIT_VERSION="${PROJECT_VERSION}")

# Other projects use this build with find_package(plait), given -Dplait_DIR=<this build's folder>.
include(CMakePackageConfigHelpers)
export(TARGETS plait NAMESPACE plait:: FILE plaitConfig.cmake)
write_basic_package_version_file(plaitConfigVersion.cmake COMPATIBILITY SameMinorVersion)

# For the project's own programs, which also see the internal headers.
add_library(plait_internal INTERFACE)
target_include_directories(plait_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(plait_internal INTERFACE plait fmt::fmt)

add_subdirectory(runtime/cuda)
add_subdirectory(cli)
add_subdirectory(c_api)
add_subdirectory(python)
add_subdirectory(tools/packaging)
add_subdirectory(examples)
add_subdirectory(bench)
find_package(Catch2 3 CONFIG QUIET)
if(Catch2_FOUND)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(plait_tests EXCLUDE_FROM_ALL ${test_sources})
  target_compile_options(plait_tests PRIVATE -O0)  # tests compile three times as fast
  target_precompile_headers(plait_tests PRIVATE ${standard_headers} <plait/plait.h>
                                                <catch2/catch_test_macros.hpp>)
  target_compile_definitions(plait_tests PRIVATE PLAIT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  set_property(SOURCE tests/cpp/bpe_test.cpp PROPERTY INCLUDE_DIRECTORIES
               ${PROJECT_SOURCE_DIR}/extensions)
  target_link_libraries(plait_tests PRIVATE plait_internal Catch2::Catch2WithMain hwy::hwy)
  add_subdirectory(tests/c_api)
endif()
# `./dev try-installs` builds these outside the checkout. This gives clang-tidy their flags.
add_library(outside_project OBJECT EXCLUDE_FROM_ALL tests/install/project/plugin.cpp
                                                    tests/install/project/program.cpp)
target_link_libraries(outside_project PRIVATE plait::plait)
add_subdirectory(tests/cuda_emulator EXCLUDE_FROM_ALL)
add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
