pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)

# tsrdb_library(NAME SOURCES ... LINK ...) compiles once, for the shared NAME and the static NAME_static.
function(tsrdb_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(${name}_objects OBJECT ${arg_SOURCES})
  target_include_directories(${name}_objects PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(${name}_objects PRIVATE ${arg_LINK})
  add_library(${name} SHARED $<TARGET_OBJECTS:${name}_objects>)
  add_library(${name}_static STATIC $<TARGET_OBJECTS:${name}_objects>)
  string(REPLACE "_" "-" file_name ${name})
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  foreach(target ${name} ${name}_static)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name})
    target_link_libraries(${target} PRIVATE ${arg_LINK})
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endforeach()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS base/*.c os/*.c tensor/*.c quant/*.c inspect/*.c device/*.c device/*/*.c
                                    store/*/*.c)
list(FILTER sources EXCLUDE REGEX "/device/cuda/kernels\\.c$")
tsrdb_library(tsrdb SOURCES ${sources} LINK LMDB::LMDB PkgConfig::XXHASH Threads::Threads m ${CMAKE_DL_LIBS})

# The GPU's kernels are kept as PTX, so that building needs no clang. They are embedded as a list of bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device/cuda/kernels.ptx)
file(READ device/cuda/kernels.ptx ptx HEX)
string(REGEX REPLACE ".." "0x\\0," ptx "${ptx}")
file(CONFIGURE OUTPUT embedded/kernels_ptx.inc CONTENT "${ptx}\n")
target_include_directories(tsrdb_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)

# Not every build of xxHash has the entry points that pick the CPU's widest vectors.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::XXHASH)
check_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h TSR_HAVE_XXH_DISPATCH)
unset(CMAKE_REQUIRED_LIBRARIES)
if(TSR_HAVE_XXH_DISPATCH)
  target_compile_definitions(tsrdb_objects PRIVATE TSR_HAVE_XXH_DISPATCH)
endif()

# libtsrdb exports only its public API, so a library on top of it compiles in the plumbing that it uses. Left out is
# what defines a public function, and the threads.
file(GLOB support_sources CONFIGURE_DEPENDS base/*.c os/*.c)
list(FILTER support_sources EXCLUDE REGEX "/(library|parallel|threads)\\.c$")

add_subdirectory(formats)
add_subdirectory(remote)
