# Compiles the kernels once for each instruction set of the target processor.

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/kernels/*.c)
list(FILTER kernel_sources EXCLUDE REGEX "/select\\.c$")
set(SLUICE_KERNEL_SOURCES ${kernel_sources})

# The object library kernels_<name>, which defines the table sl_kernels_<name>.
function(sluice_add_kernels name isa)
    add_library(kernels_${name} OBJECT ${SLUICE_KERNEL_SOURCES})
    target_include_directories(kernels_${name} PRIVATE
        ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(kernels_${name} PRIVATE SL_VARIANT=${name} SL_ISA_${isa})
    target_compile_options(kernels_${name} PRIVATE ${ARGN})
    set(SLUICE_KERNEL_OBJECTS ${SLUICE_KERNEL_OBJECTS} $<TARGET_OBJECTS:kernels_${name}>
        PARENT_SCOPE)
endfunction()

sluice_add_kernels(baseline BASELINE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    sluice_add_kernels(avx2 AVX2 -mavx2 -mfma)
    sluice_add_kernels(avx512 AVX512 -mavx512f -mavx2 -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    sluice_add_kernels(neon NEON)
endif()
