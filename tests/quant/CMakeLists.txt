tsrdb_tests()
tsrdb_fuzzers()
target_link_options(test_quant_collection PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc)
set_tests_properties(quant_quantize quant_collection PROPERTIES LABELS threads)

add_test(NAME quant_neon_qemu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/neon_qemu.sh)
set_tests_properties(quant_neon_qemu PROPERTIES LABELS cross)
