# Built as tests/cuda/libcuda.so.1. Once a process has loaded it, that is what the library's dlopen finds.
add_library(simulated_cuda SHARED simulated_cuda.c ${PROJECT_SOURCE_DIR}/lib/device/cuda/kernels.c)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda)
target_include_directories(simulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib
                                                  ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_cuda PRIVATE Threads::Threads)

add_library(gpu_fixture STATIC gpu_fixture.c ${PROJECT_SOURCE_DIR}/tests/store/fixture.c)
target_include_directories(gpu_fixture PRIVATE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpu_fixture PRIVATE tsrdb_static simulated_cuda PkgConfig::CMOCKA m)

tsrdb_tests(gpu_fixture)
set_tests_properties(device_loading device_saving PROPERTIES LABELS threads)
