tsrdb_tests()
tsrdb_fuzzers()
target_link_options(test_quant_collection PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc)
set_tests_properties(quant_quantize quant_collection PROPERTIES LABELS threads)

add_test(NAME quant_neon_qemu COMMAND ${PROJECT_SOURCE_DIR}/tests/neon_qemu.sh lib/quant tests/quant/test_kernels.c)
set_tests_properties(quant_neon_qemu PROPERTIES LABELS cross)
