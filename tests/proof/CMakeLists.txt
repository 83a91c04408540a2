# docs/reliability.md says what these prove. TSRDB_PROOF=long runs more trials, and TSRDB_SEED other ones.
add_library(proof_harness OBJECT harness.c trial.c seeded.c scratch.c children.c stores.c
                                 edit.c compare.c image.c swaps.c)
add_library(proof_faults OBJECT intercept.c disk.c scenario.c rehearsal.c)
foreach(library proof_harness proof_faults)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(${library} PRIVATE tsrdb_static PkgConfig::CMOCKA)
endforeach()
set_source_files_properties(intercept.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-builtin")

tsrdb_tests(proof_harness)
foreach(topic crash fault full_disk interleave sandbox)
  target_link_libraries(test_proof_${topic} PRIVATE proof_faults ${CMAKE_DL_LIBS})
endforeach()
set_tests_properties(proof_threads PROPERTIES LABELS threads)

tsrdb_fuzzers()
if(TSRDB_FUZZ)
  target_link_libraries(fuzz_token PRIVATE proof_harness PkgConfig::CMOCKA)
endif()
