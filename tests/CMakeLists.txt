# One cmocka program for each tests/<folder>/test_<name>.c.

find_library(CMOCKA cmocka REQUIRED)

# The tests spend their time in the library, and optimising them further takes longer than they run.
if(CMAKE_BUILD_TYPE STREQUAL Release)
    add_compile_options(-O1)
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
list(FILTER test_sources EXCLUDE REGEX "^kernels/")

add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC sluice_static ${CMOCKA} m Threads::Threads)
if(CMAKE_CROSSCOMPILING_EMULATOR)
    list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "\",\"" words)
    target_compile_definitions(test_support PUBLIC "EMULATOR=\"${words}\",")
endif()

foreach(source ${test_sources})
    string(REGEX REPLACE "/test_(.*)\\.c$" "_\\1" name ${source})
    add_executable(test_${name} ${source})
    target_link_libraries(test_${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

target_compile_definitions(test_graph_manual PRIVATE
    PAGE_PATH="${PROJECT_SOURCE_DIR}/docs/operators.md")
target_compile_definitions(test_ops_gradients PRIVATE
    PYTHON_TESTS="${PROJECT_SOURCE_DIR}/tests/python")

add_dependencies(test_device_conformance sluice_backends)
set_tests_properties(device_conformance PROPERTIES ENVIRONMENT SLUICE_BACKENDS=${PROJECT_BINARY_DIR})

if(TARGET sluice-cuda)
    add_library(mock_cuda SHARED mock_cuda/driver.c mock_cuda/libraries.c)
    set_target_properties(mock_cuda PROPERTIES
        OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default)
    target_include_directories(mock_cuda SYSTEM PRIVATE ${SLUICE_CUDA_INCLUDES})
    target_link_libraries(mock_cuda PRIVATE Threads::Threads)
    # The mock runs no kernels, so these are the tests that need none.
    add_test(NAME device_mock_cuda COMMAND test_device_conformance cuda *cop*)
    set_tests_properties(device_mock_cuda PROPERTIES TIMEOUT 300 ENVIRONMENT
        "SLUICE_BACKENDS=${PROJECT_BINARY_DIR};LD_PRELOAD=$<TARGET_FILE:mock_cuda>")
endif()

add_dependencies(test_runtime_exit sluice_shared)
target_link_libraries(test_runtime_exit PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(test_runtime_exit PRIVATE SHARED_LIBRARY="$<TARGET_FILE:sluice_shared>")

# Run by python/test_faults.py.
file(GLOB fault_sources CONFIGURE_DEPENDS faults/*.c)
add_executable(fault_sweep ${fault_sources})
target_link_libraries(fault_sweep PRIVATE test_support)
foreach(name malloc posix_memalign free mmap64 munmap sl_arena_allocate pread64 preadv64v2 pwrite64
             fallocate64 fsync rename pthread_create pthread_join)
    target_link_options(fault_sweep PRIVATE LINKER:--wrap=${name})
endforeach()

add_subdirectory(kernels)
add_subdirectory(fuzz)
