pkg_check_modules(FORMAT_LIBS REQUIRED IMPORTED_TARGET jansson libzip libcbor libzstd libcrypto)

file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
tsrdb_library(tsrdb_formats SOURCES ${sources} LINK PkgConfig::FORMAT_LIBS PkgConfig::XXHASH m)
target_link_libraries(tsrdb_formats PUBLIC tsrdb)
target_link_libraries(tsrdb_formats_static PUBLIC tsrdb_static)
set_target_properties(tsrdb_formats PROPERTIES INSTALL_RPATH "$ORIGIN")
