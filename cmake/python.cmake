# Builds the extension module, and lays out an importable package in <build>/python.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${PROJECT_BINARY_DIR}/python/sluice)

file(GLOB native_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/native/*.c)
add_library(sluice_python MODULE ${native_sources})
target_compile_definitions(sluice_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(sluice_python PRIVATE sluice_static Python::Module)
# Hides this copy of the library, so that it cannot be confused with another in the same process.
target_link_options(sluice_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(sluice_python PROPERTIES
    PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

add_dependencies(sluice_python sluice_backends)
file(MAKE_DIRECTORY ${package})
foreach(backend ${SLUICE_BACKEND_TARGETS})
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib${backend}.so ${package}/lib${backend}.so SYMBOLIC)
endforeach()

# Links, so that an edit to the Python layer needs no build.
set(sources ${PROJECT_SOURCE_DIR}/python/sluice)
file(GLOB_RECURSE names RELATIVE ${sources} CONFIGURE_DEPENDS
     ${sources}/*.py ${sources}/*.pyi ${sources}/py.typed ${sources}/*.egg-info)
foreach(name ${names})
    get_filename_component(folder ${package}/${name} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${sources}/${name} ${package}/${name} SYMBOLIC COPY_ON_ERROR)
endforeach()
