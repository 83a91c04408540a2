pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
# cmocka 2 deprecates assertions whose successors 1.1 lacks. Its 2.0 misspells the switch.
add_compile_definitions(CMOCKA_DISABLE_DEPRECATION_WARNINGS CMOCKA_DISABLE_DEPRECTATION_WARNINGS)

# A program from one source, linked statically so that it can reach internals. Further arguments are libraries.
function(add_test_program target source)
  add_executable(${target} ${source})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE ${ARGN} tsrdb_static)
endfunction()

# tsrdb_tests([LIBRARY...]): each test_TOPIC.c in the folder AREA is the test AREA_TOPIC, and the target test_AREA_TOPIC.
function(tsrdb_tests)
  get_filename_component(area ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB sources CONFIGURE_DEPENDS test_*.c)
  foreach(source ${sources})
    string(REGEX REPLACE "^.*/test_(.*)\\.c$" "${area}_\\1" name ${source})
    add_test_program(test_${name} ${source} ${ARGN} PkgConfig::CMOCKA Threads::Threads m)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    target_compile_definitions(test_${name} PRIVATE TEST_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
    add_test(NAME ${name} COMMAND test_${name})
  endforeach()
endfunction()

# tsrdb_fuzzers([LIBRARY...]): with TSRDB_FUZZ, each fuzz_NAME.c is the libFuzzer target fuzz_NAME, built as fuzz/NAME.
function(tsrdb_fuzzers)
  if(NOT TSRDB_FUZZ)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS fuzz_*.c)
  foreach(source ${sources})
    string(REGEX REPLACE "^.*/fuzz_(.*)\\.c$" "\\1" name ${source})
    add_test_program(fuzz_${name} ${source} ${ARGN})
    set_target_properties(fuzz_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(directory ${suite} DIRECTORY)
  add_subdirectory(${directory})
endforeach()
