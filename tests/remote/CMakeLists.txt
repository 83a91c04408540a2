add_library(remote_fleet OBJECT fleet.c)
target_include_directories(remote_fleet PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(remote_fleet PRIVATE tsrdb_remote_static PkgConfig::CMOCKA)

tsrdb_tests(tsrdb_remote_static store_fixture remote_fleet)
tsrdb_fuzzers(tsrdb_remote_static)

target_link_options(test_remote_folder PRIVATE LINKER:--wrap=tsr_rename)

add_test(NAME remote_neon_qemu
         COMMAND ${PROJECT_SOURCE_DIR}/tests/neon_qemu.sh lib/remote/codec tests/remote/test_codec_kernels.c)
set_tests_properties(remote_neon_qemu PROPERTIES LABELS cross)

add_test_program(transport_driver transport_driver.c tsrdb_remote_static)
set_target_properties(transport_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(request get get_range put replace list remove)
  target_link_options(test_remote_interleaving PRIVATE LINKER:--wrap=tsr_transport_${request})
endforeach()
set_tests_properties(remote_shipping remote_upkeep remote_interleaving PROPERTIES LABELS threads)
