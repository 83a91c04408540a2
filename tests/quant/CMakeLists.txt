tsrdb_test(kernels SOURCES test_kernels.c)
tsrdb_test(convert SOURCES test_convert.c)
tsrdb_test(quantize SOURCES test_quantize.c)
tsrdb_test(quantize_collection SOURCES test_collection.c LINK -Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc)
set_tests_properties(quantize quantize_collection PROPERTIES LABELS threads)

add_test(NAME neon_qemu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/neon_qemu.sh)
set_tests_properties(neon_qemu PROPERTIES LABELS cross)
