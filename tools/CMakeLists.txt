# The command, the demo and the benchmarks.
add_subdirectory(cli)
if(NOT SKBUILD)
  add_subdirectory(demo)
  add_subdirectory(bench/native)
endif()
