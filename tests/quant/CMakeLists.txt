tsrdb_test(kernels SOURCES compare_kernels.c)
tsrdb_test(convert SOURCES convert_test.c)
tsrdb_test(quantize SOURCES quantize_test.c)
tsrdb_test(quantize_collection SOURCES collection_test.c LINK -Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc)
set_tests_properties(quantize quantize_collection PROPERTIES LABELS threads)

add_test(NAME neon_qemu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/neon_qemu.sh)
set_tests_properties(neon_qemu PROPERTIES LABELS cross)
