# The Python package: importable from <build>/python, or installed into a wheel when pip drives the build.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

set(package ${PROJECT_BINARY_DIR}/python/tsrdb)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(tsrdb_python MODULE ${sources})
set_target_properties(tsrdb_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                                              LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(tsrdb_python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(tsrdb_python PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(tsrdb_python PRIVATE tsrdb_remote_static tsrdb_formats_static Python::Module Python::NumPy)
# Keeps this copy of the library apart from any libtsrdb that the process has loaded.
target_link_options(tsrdb_python PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  add_subdirectory(wheel)
  return()
endif()

# Links, so that an edit to the Python sources needs no build.
file(GLOB old_links ${package}/*.py ${package}/*.pyi)
file(REMOVE ${old_links} ${package}/py.typed)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS tsrdb/*.py tsrdb/*.pyi tsrdb/py.typed)
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC COPY_ON_ERROR)
endforeach()
