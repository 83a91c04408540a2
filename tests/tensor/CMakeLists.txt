foreach(topic describe slice print stats bytecon)
  tsrdb_test(tensor_${topic} SOURCES test_tensor_${topic}.c)
endforeach()
tsrdb_fuzzer(slice SOURCES fuzz_slice.c)
