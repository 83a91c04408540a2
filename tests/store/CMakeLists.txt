add_library(store_fixture OBJECT fixture.c)
target_link_libraries(store_fixture PRIVATE tsrdb_static PkgConfig::CMOCKA)

tsrdb_tests(store_fixture)

add_executable(swap_server ${PROJECT_SOURCE_DIR}/docs/examples/swap_server.c)
set_target_properties(swap_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(swap_server PRIVATE tsrdb)

target_link_libraries(test_store_lmdb_version PRIVATE LMDB::LMDB ${CMAKE_DL_LIBS})
target_link_options(test_store_receipts PRIVATE -Wl,--wrap=XXH3_64bits,--wrap=XXH3_64bits_dispatch)
