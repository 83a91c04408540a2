include(../cmake/load_on_demand.cmake)

pkg_check_modules(REMOTE_LIBS REQUIRED IMPORTED_TARGET libzstd libcrypto jansson expat inih)

file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
tsrdb_library(tsrdb_remote SOURCES ${sources} ${support_sources} ../base/threads.c
              LINK PkgConfig::REMOTE_LIBS PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_libraries(tsrdb_remote PUBLIC tsrdb)
target_link_libraries(tsrdb_remote_static PUBLIC tsrdb_static)
set_target_properties(tsrdb_remote PROPERTIES INSTALL_RPATH "$ORIGIN")
if(TSR_HAVE_XXH_DISPATCH)
  target_compile_definitions(tsrdb_remote_objects PRIVATE TSR_HAVE_XXH_DISPATCH)
endif()

pkg_check_modules(CURL REQUIRED libcurl>=7.80)
list(FILTER CURL_LINK_LIBRARIES INCLUDE REGEX "/libcurl[^/]*$")
tsrdb_load_on_demand(tsrdb_remote_objects CURL ${CURL_LINK_LIBRARIES})
target_include_directories(tsrdb_remote_objects SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
