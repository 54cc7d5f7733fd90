# Compiles the kernels once for each instruction set of the target processor.

get_filename_component(SLUICE_ROOT ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
file(GLOB SLUICE_KERNEL_SOURCES CONFIGURE_DEPENDS ${SLUICE_ROOT}/src/kernels/*.c)
list(FILTER SLUICE_KERNEL_SOURCES EXCLUDE REGEX "/select\\.c$")

# The object library kernels_<name>, which defines the table sl_kernels_<name>.
function(sluice_kernel_library name isa)
    add_library(kernels_${name} OBJECT ${SLUICE_KERNEL_SOURCES})
    target_include_directories(kernels_${name} PRIVATE ${SLUICE_ROOT}/include ${SLUICE_ROOT}/src)
    target_compile_definitions(kernels_${name} PRIVATE SL_VARIANT=${name} SL_ISA_${isa})
    target_compile_options(kernels_${name} PRIVATE ${ARGN})
endfunction()

# A variant that is part of the library.
macro(sluice_add_kernels name)
    sluice_kernel_library(${name} ${ARGN})
    if(SLUICE_SANITIZE)
        # On unrolled tiles these make compiling and running several times slower. AddressSanitizer
        # still sees every access, and the tests' emulated variant keeps all the checks.
        target_compile_options(kernels_${name} PRIVATE -g1 -fno-sanitize-address-use-after-scope
                               -fno-sanitize=alignment,null,object-size,pointer-overflow)
    endif()
    list(APPEND SLUICE_KERNEL_VARIANTS ${name})
    list(APPEND SLUICE_KERNEL_OBJECTS $<TARGET_OBJECTS:kernels_${name}>)
endmacro()

sluice_add_kernels(baseline BASELINE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    sluice_add_kernels(avx2 AVX2 -mprfchw -mavx2 -mfma)
    sluice_add_kernels(avx512 AVX512 -mprfchw -mavx512f -mprfchw -mavx2 -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    sluice_add_kernels(neon NEON)
endif()
