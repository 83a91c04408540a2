# The command, the demo and the benchmarks.
