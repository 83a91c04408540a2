include(../cmake/load_on_demand.cmake)

# zlib, which comes with libzip, computes a CRC-32 more slowly than a disk writes. libdeflate does not.
pkg_check_modules(DEFLATE QUIET libdeflate)
if(DEFLATE_FOUND)
  set(crc_module libdeflate)
else()
  set(crc_module zlib)
endif()
pkg_check_modules(FORMAT_LIBS REQUIRED IMPORTED_TARGET jansson libzip libcbor libzstd libcrypto ${crc_module})

file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
list(FILTER sources EXCLUDE REGEX "/hdf5/(datasets|elements|groups|library)\\.c$") # They need libhdf5: see below.
tsrdb_library(tsrdb_formats SOURCES ${sources} ${support_sources}
              LINK PkgConfig::FORMAT_LIBS PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_libraries(tsrdb_formats PUBLIC tsrdb)
target_link_libraries(tsrdb_formats_static PUBLIC tsrdb_static)
set_target_properties(tsrdb_formats PROPERTIES INSTALL_RPATH "$ORIGIN")
if(DEFLATE_FOUND)
  target_compile_definitions(tsrdb_formats_objects PRIVATE TSR_HAVE_LIBDEFLATE)
endif()

# libhdf5 is not linked: the build takes its headers and its name, and it is loaded when a file needs it.
option(TSRDB_HDF5 "Read HDF5 files, if libhdf5 is found" ON)
if(TSRDB_HDF5)
  pkg_check_modules(HDF5 hdf5>=1.10.3)
endif()
if(TSRDB_HDF5 AND HDF5_FOUND)
  list(FILTER HDF5_LINK_LIBRARIES INCLUDE REGEX "/libhdf5[^/]*$")
  list(GET HDF5_LINK_LIBRARIES 0 hdf5_library)
  tsrdb_load_on_demand(tsrdb_formats_objects HDF5 ${hdf5_library})
  target_sources(tsrdb_formats_objects PRIVATE hdf5/datasets.c hdf5/elements.c hdf5/groups.c hdf5/library.c)
  target_include_directories(tsrdb_formats_objects SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS})
endif()
