pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(tsrdb_cli ${sources})
set_target_properties(tsrdb_cli PROPERTIES OUTPUT_NAME tsrdb)
target_include_directories(tsrdb_cli PRIVATE ${PROJECT_SOURCE_DIR}/lib) # For headers that are wholly inline.
target_link_libraries(tsrdb_cli PRIVATE tsrdb_remote_static tsrdb_formats_static tsrdb_static PkgConfig::JANSSON m)
