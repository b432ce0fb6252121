# ONNX Runtime's C API. It is built against the published header, and never links to ONNX Runtime.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
set(header ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h)
if(EXISTS ${header})
  file(STRINGS ${header} api_version REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${api_version}")
endif()
if(NOT api_version GREATER_EQUAL 24)
  message(STATUS "No onnxruntime_c_api.h of 1.24 or later: ONNX Runtime's C API is left out")
  return()
endif()

set(entry_names ${CMAKE_CURRENT_BINARY_DIR}/entry_names.h)
add_custom_command(
  OUTPUT ${entry_names}
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/tools/list_c_api_entries.py
          ${CMAKE_CXX_COMPILER} ${header} ${entry_names}
  DEPENDS ${PROJECT_SOURCE_DIR}/tools/list_c_api_entries.py ${header}
  COMMENT "Listing the entries of ONNX Runtime's C API")

add_library(plait_c_api MODULE ${entry_names} binding.cpp environment.cpp memory.cpp metadata.cpp
                               options.cpp session.cpp table.cpp types.cpp values.cpp)
target_link_libraries(plait_c_api PRIVATE plait)
target_include_directories(plait_c_api PRIVATE ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(plait_c_api PRIVATE ${standard_headers})
target_compile_options(plait_c_api PRIVATE ${light_optimization})
set_target_properties(plait_c_api PROPERTIES LINK_DEPENDS_NO_SHARED ON)

# A client asks for OrtGetApiBase at the version of the release that it was linked to. The dynamic
# linker wants that version to exist, and then takes a symbol that has none.
set(versions "")
foreach(minor RANGE 63)
  foreach(patch RANGE 7)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${versions}")

# The second is where compiled Python packages, such as onnxruntime-genai, look for ONNX Runtime's.
add_library(plait_onnxruntime SHARED loader.cpp)
add_library(plait_onnxruntime_capi MODULE loader.cpp)
add_library(plait::onnxruntime ALIAS plait_onnxruntime)
set_target_properties(plait_onnxruntime PROPERTIES EXPORT_NAME onnxruntime)
set_target_properties(plait_onnxruntime_capi PROPERTIES OUTPUT_NAME onnxruntime
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/plait/onnxruntime/capi)
foreach(target plait_onnxruntime plait_onnxruntime_capi)
  add_dependencies(${target} plait_c_api)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE -Wl,--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map)
  # With no soname, it may go by any name.
  set_target_properties(${target} PROPERTIES NO_SONAME ON
                                             BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endforeach()

foreach(target plait_c_api plait_onnxruntime plait_onnxruntime_capi)
  target_include_directories(${target} SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endforeach()
export(TARGETS plait_onnxruntime NAMESPACE plait:: APPEND FILE ${PROJECT_BINARY_DIR}/plaitConfig.cmake)
