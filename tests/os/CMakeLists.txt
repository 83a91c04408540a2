tsrdb_tests(store_fixture)
target_link_options(test_os_cpu_quota PRIVATE LINKER:--wrap=tsr_cpu_quota)
