tsrdb_test(kernels SOURCES compare_kernels.c)
tsrdb_test(convert SOURCES convert_test.c)
tsrdb_test(quantize SOURCES quantize_test.c)
set_tests_properties(quantize PROPERTIES LABELS threads)

add_test(NAME neon_qemu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/neon_qemu.sh)
set_tests_properties(neon_qemu PROPERTIES LABELS cross)
