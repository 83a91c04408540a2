# Each test_NAME.c is the test formats_NAME, and each fuzz_NAME.c the fuzzer NAME.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  string(REGEX REPLACE "^.*/test_(.*)\\.c$" "formats_\\1" name ${source})
  tsrdb_test(${name} SOURCES ${source} LINK tsrdb_formats_static)
  target_compile_definitions(test_${name} PRIVATE TEST_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
endforeach()
target_link_options(test_formats_export PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)

file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzzers})
  string(REGEX REPLACE "^.*/fuzz_(.*)\\.c$" "\\1" name ${source})
  tsrdb_fuzzer(${name} SOURCES ${source} LINK tsrdb_formats_static)
endforeach()
