# The same checks on every instruction set: natively where the CPU has it, AVX-512 also through
# SIMDe, and AArch64 under qemu.

option(SLUICE_TEST_NEON "Cross-compile the kernel checks for AArch64 and run them under qemu" OFF)

add_executable(test_kernels_select test_select.c)
target_link_libraries(test_kernels_select PRIVATE test_support)
add_test(NAME kernels_select COMMAND test_kernels_select)
if(CMAKE_CROSSCOMPILING_EMULATOR)
    add_test(NAME kernels_select_without_dot_product COMMAND test_kernels_select)
    set_tests_properties(kernels_select_without_dot_product PROPERTIES
                         ENVIRONMENT QEMU_CPU=cortex-a53)
endif()

# Sixteen lanes without the registers for them take minutes to optimise fully. Without inlining,
# gcc cannot see that the unfilled part of a batch is never read.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h REQUIRED)
set(emulated_variants emulated_avx512 emulated_avx512_vnni)
foreach(variant ${emulated_variants})
    sluice_kernel_library(${variant} emulated_avx512 AVX512 -O1 -Wno-psabi
                          $<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
    target_include_directories(kernels_${variant} PRIVATE .)
    target_include_directories(kernels_${variant} SYSTEM PRIVATE ${SIMDE_INCLUDE_DIR})
    target_compile_definitions(kernels_${variant} PRIVATE SL_INTRINSICS_HEADER="emulated_avx512.h")
endforeach()

file(GLOB check_sources CONFIGURE_DEPENDS *_checks.c)
add_executable(test_kernels test_kernels.c harness.c ${check_sources})
target_link_libraries(test_kernels PRIVATE kernels_emulated_avx512 kernels_emulated_avx512_vnni
                      test_support)
foreach(variant ${SLUICE_KERNEL_VARIANTS} ${emulated_variants})
    add_test(NAME kernels_${variant} COMMAND test_kernels ${variant})
    set_tests_properties(kernels_${variant} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()

if(SLUICE_TEST_NEON)
    find_program(AARCH64_COMPILER aarch64-linux-gnu-gcc REQUIRED)
    find_program(QEMU_AARCH64 NAMES qemu-aarch64 qemu-aarch64-static REQUIRED)

    # This build's flags, less the sanitizers, which do not work in a static program.
    get_directory_property(flags COMPILE_OPTIONS)
    get_directory_property(definitions COMPILE_DEFINITIONS)
    list(FILTER flags EXCLUDE REGEX "sanitize")
    list(TRANSFORM definitions PREPEND -D)
    string(JOIN " " flags ${flags} ${definitions})

    include(ExternalProject)
    ExternalProject_Add(kernels_aarch64
        SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/cross
        BINARY_DIR ${CMAKE_CURRENT_BINARY_DIR}/aarch64
        CMAKE_ARGS -DCMAKE_TOOLCHAIN_FILE=${PROJECT_SOURCE_DIR}/cmake/aarch64-linux-gnu.cmake
                   -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=${flags}
        BUILD_ALWAYS ON
        INSTALL_COMMAND "")
    foreach(variant baseline neon neon_dot)
        add_test(NAME kernels_aarch64_${variant}
                 COMMAND ${QEMU_AARCH64} ${CMAKE_CURRENT_BINARY_DIR}/aarch64/kernel_checks)
        set_tests_properties(kernels_aarch64_${variant} PROPERTIES
                             TIMEOUT 300 ENVIRONMENT SLUICE_ISA=${variant})
    endforeach()
endif()
