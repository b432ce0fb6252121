# Assembles the `plait` package in <build>/python: the compiled module, its stub, the generated
# methods, and a link to each Python file, so that editing one needs no rebuild.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/plait)
file(MAKE_DIRECTORY ${package})
file(REMOVE_RECURSE ${package}/onnxruntime)  # so that no link outlives its file
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/plait
     plait/*.py plait/py.typed)
foreach(name ${python_files})
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/plait/${name} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PLAIT_GENERATED}/_op_methods.py ${package}/_op_methods.py SYMBOLIC)

# The PopART layer is pure Python. pytest finds its plug-in through a distribution's entry points.
foreach(name popart popart_core pytest_popart.py)
  file(REMOVE ${PROJECT_BINARY_DIR}/python/${name})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR}/python/${name} SYMBOLIC)
endforeach()
set(distribution ${PROJECT_BINARY_DIR}/python/plait-${PROJECT_VERSION}.dist-info)
file(WRITE ${distribution}/METADATA "Metadata-Version: 2.1\nName: plait\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${distribution}/entry_points.txt "[pytest11]\npopart = pytest_popart\n")

# These commands are Python programs, since Parquet comes through pyarrow, and chat templates
# through Jinja2.
foreach(command bpe chat)
  file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/plait-${command}
       CONTENT "#!/bin/sh
PYTHONPATH=\"${PROJECT_BINARY_DIR}/python\${PYTHONPATH:+:$PYTHONPATH}\" \\
  exec \"${Python_EXECUTABLE}\" -P -m plait._${command}_command \"$@\"
"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                        WORLD_EXECUTE)
endforeach()

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_link_libraries(_core PRIVATE plait_internal Python::NumPy)
target_precompile_headers(_core PRIVATE <nanobind/nanobind.h> ${op_headers})
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} LINK_DEPENDS_NO_SHARED ON)

# A sanitized module cannot be imported by a plain interpreter, which is how a stub is made.
if(NOT PLAIT_SANITIZE)
  nanobind_add_stub(plait_stub MODULE plait._core OUTPUT ${package}/_core.pyi INCLUDE_PRIVATE
                    PYTHON_PATH ${PROJECT_BINARY_DIR}/python DEPENDS _core)
endif()
