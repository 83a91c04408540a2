# The command, the demo and the benchmarks.
add_subdirectory(cli)
