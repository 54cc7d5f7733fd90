# What `cmake --install` installs, and what goes into the Python wheel.

include(GNUInstallDirs)
configure_file(apps/cli/sluice.1.in sluice.1 @ONLY)

if(SKBUILD)
    install(TARGETS sluice_python DESTINATION sluice)
    install(TARGETS ${executables} DESTINATION ${SKBUILD_SCRIPTS_DIR})
    install(FILES ${PROJECT_BINARY_DIR}/sluice.1 DESTINATION ${SKBUILD_DATA_DIR}/share/man/man1)
    foreach(backend ${SLUICE_BACKEND_TARGETS}) # once for the module, and once for the executable
        install(TARGETS ${backend} DESTINATION sluice)
        install(TARGETS ${backend} DESTINATION ${SKBUILD_DATA_DIR}/${SLUICE_BACKEND_FOLDER})
    endforeach()
    return()
endif()

include(CMakePackageConfigHelpers)

install(TARGETS ${executables})
install(FILES ${PROJECT_BINARY_DIR}/sluice.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(TARGETS sluice_shared sluice_static EXPORT SluiceTargets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(backend ${SLUICE_BACKEND_TARGETS})
    install(TARGETS ${backend} DESTINATION ${SLUICE_BACKEND_FOLDER})
endforeach()
install(DIRECTORY include/sluice TYPE INCLUDE)

# find_package(Sluice) gives Sluice::sluice and Sluice::sluice_static.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Sluice)
set_target_properties(sluice_shared PROPERTIES EXPORT_NAME sluice)
install(EXPORT SluiceTargets NAMESPACE Sluice:: DESTINATION ${package_folder})
write_basic_package_version_file(SluiceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/SluiceConfig.cmake ${PROJECT_BINARY_DIR}/SluiceConfigVersion.cmake
        DESTINATION ${package_folder})

# Its paths are relative to itself, so that `--prefix` at install time and moving the tree work.
file(RELATIVE_PATH pkgconfig_to_include
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sluice.pc.in sluice.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sluice.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
