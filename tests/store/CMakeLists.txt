add_library(store_fixture OBJECT fixture.c)
target_link_libraries(store_fixture PRIVATE tsrdb_static PkgConfig::CMOCKA)

foreach(suite opening tensors editing sharing space concurrency damage released)
  tsrdb_test(store_${suite} SOURCES test_${suite}.c LINK store_fixture)
endforeach()
target_compile_definitions(test_store_released PRIVATE RELEASED_STORES="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(swap_server ${PROJECT_SOURCE_DIR}/docs/examples/swap_server.c)
set_target_properties(swap_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(swap_server PRIVATE tsrdb)
