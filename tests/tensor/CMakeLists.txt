foreach(topic describe slice bytecon)
  tsrdb_test(tensor_${topic} SOURCES test_${topic}.c)
endforeach()
tsrdb_fuzzer(slice SOURCES fuzz_slice.c)
