# The kernels and their checks alone, as one static program for an emulator.

cmake_minimum_required(VERSION 3.18)
project(SluiceKernelChecks LANGUAGES C)

set(CMAKE_C_STANDARD 17)
get_filename_component(root ../../.. ABSOLUTE)
include(${root}/cmake/kernels.cmake)

file(GLOB check_sources CONFIGURE_DEPENDS ../*_checks.c)
add_executable(kernel_checks main.c ../harness.c ${check_sources} ${SLUICE_KERNEL_OBJECTS}
               ${root}/src/kernels/select.c ${root}/src/base/status.c)
target_include_directories(kernel_checks PRIVATE ${root}/include ${root}/src ${root}/tests)
target_link_libraries(kernel_checks PRIVATE -static m)
