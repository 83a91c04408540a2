tsrdb_tests()
