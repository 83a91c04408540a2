# Built as tests/cuda/libcuda.so.1. Once a process has loaded it, that is what the library's dlopen finds.
add_library(simulated_cuda SHARED simulated_cuda.c ${PROJECT_SOURCE_DIR}/lib/device/cuda/kernels.c)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda)
target_include_directories(simulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib
                                                  ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_cuda PRIVATE Threads::Threads)

add_library(gpu_fixture OBJECT gpu_fixture.c)
target_include_directories(gpu_fixture PRIVATE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpu_fixture PRIVATE tsrdb_static PkgConfig::CMOCKA)

tsrdb_tests(store_fixture)
foreach(topic driver failures int8 loading saving)
  target_link_libraries(test_device_${topic} PRIVATE gpu_fixture simulated_cuda)
  set_tests_properties(device_${topic} PROPERTIES LABELS threads)
endforeach()

# Passes only if an assertion of that test fails once the driver ignores a call.
function(tsrdb_expect_failure name topic test dropped_call)
  add_test(NAME device_${name} COMMAND test_device_${topic} ${test})
  set_tests_properties(device_${name} PROPERTIES ENVIRONMENT DROPPED_AFTER_SETUP=${dropped_call}
                                                 PASS_REGULAR_EXPRESSION "error: Failure!")
endfunction()

tsrdb_expect_failure(load_needs_its_wait loading a_load_follows_the_work_queued_on_its_stream cuStreamWaitEvent)
tsrdb_expect_failure(save_needs_its_wait saving queued_work_is_saved_and_later_work_is_not cuStreamWaitEvent)
tsrdb_expect_failure(load_reusing_slots_early loading a_large_tensor_goes_through_a_bounded_ring cuEventSynchronize)
tsrdb_expect_failure(save_reusing_slots_early saving tensors_of_odd_sizes_are_stored_whole cuEventSynchronize)
