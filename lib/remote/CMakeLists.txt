pkg_check_modules(REMOTE_LIBS REQUIRED IMPORTED_TARGET libcurl>=7.80 libzstd libcrypto jansson expat inih)

file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
tsrdb_library(tsrdb_remote SOURCES ${sources} ${support_sources} ../base/threads.c
              LINK PkgConfig::REMOTE_LIBS PkgConfig::XXHASH Threads::Threads m)
target_link_libraries(tsrdb_remote PUBLIC tsrdb)
target_link_libraries(tsrdb_remote_static PUBLIC tsrdb_static)
set_target_properties(tsrdb_remote PROPERTIES INSTALL_RPATH "$ORIGIN")
if(TSR_HAVE_XXH_DISPATCH)
  target_compile_definitions(tsrdb_remote_objects PRIVATE TSR_HAVE_XXH_DISPATCH)
endif()
