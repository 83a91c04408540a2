tsrdb_tests()
tsrdb_fuzzers()
