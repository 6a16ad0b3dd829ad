# `cmake --install`, and the programs of a wheel.

set(programs shardcheck)
foreach(transport ${SHARDCHECK_TRANSPORTS})
  list(APPEND programs shardcheck-rank-${transport})
endforeach()
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  # pyproject.toml puts the Python packages into the wheel.
  install(TARGETS ${programs} DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
install(TARGETS ${programs} DESTINATION bin)
install(DIRECTORY python/shardcheck reports/shardcheck_reports DESTINATION share/shardcheck/python
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY scenarios schema DESTINATION share/shardcheck)
install(DIRECTORY include/shardcheck DESTINATION include)

# Only shardcheck::shardcheck, ::mpi and ::nccl are public. The rest is what they link.
foreach(name base core kernels sim real check cpp api api_mpi api_nccl mpi nccl gpu_host gpu_kernels)
  if(TARGET shardcheck_${name})
    install(TARGETS shardcheck_${name} EXPORT shardcheck)
  endif()
endforeach()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shardcheck)
install(EXPORT shardcheck NAMESPACE shardcheck:: FILE targets.cmake DESTINATION ${package_dir})
configure_file(cmake/package.cmake.in shardcheck-config.cmake @ONLY)
write_basic_package_version_file(shardcheck-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardcheck-config.cmake
              ${PROJECT_BINARY_DIR}/shardcheck-config-version.cmake DESTINATION ${package_dir})
