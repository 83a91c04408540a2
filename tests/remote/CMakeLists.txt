tsrdb_tests(tsrdb_remote_static store_fixture)
tsrdb_fuzzers(tsrdb_remote_static)

target_link_options(test_remote_folder PRIVATE LINKER:--wrap=tsr_rename)
