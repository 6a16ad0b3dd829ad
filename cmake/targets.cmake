# Flags and helpers that every folder's target shares.

set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# A formula rounds as it is written. Only matrix products fuse multiplications with additions.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-ffp-contract=off>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>")
add_compile_definitions(EIGEN_NO_DEBUG)

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("extern \"C\" void _ZGVdN4v_erf(); int main() { _ZGVdN4v_erf(); }"
                          SHARDCHECK_HAS_LIBMVEC)

if(SHARDCHECK_SANITIZE)
  add_compile_options(-fsanitize=${SHARDCHECK_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  # These take GCC long to compile, and AddressSanitizer sees most of what they would.
  add_compile_options(-fno-sanitize=null,vptr
                      $<$<CXX_COMPILER_ID:GNU>:-fno-sanitize=alignment,pointer-overflow>)
  add_link_options(-fsanitize=${SHARDCHECK_SANITIZE})
endif()

# The scripts in tools/ turn it on. It hides a missing #include and makes small rebuilds slow.
option(SHARDCHECK_UNITY "Compile the sources of a folder together where their names allow it" OFF)

function(shardcheck_combine_sources target)
  if(NOT SHARDCHECK_UNITY)
    return()
  endif()
  find_package(Python3 3.10 REQUIRED QUIET)
  execute_process(COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/unity_groups.py ${ARGN}
                  OUTPUT_VARIABLE groups OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  foreach(source group IN ZIP_LISTS ARGN groups)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP group${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # Both would object to anonymous namespaces in what are now included files.
  target_compile_options(${target} PRIVATE -Wno-shadow
                         $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# shardcheck_library(NAME DEPENDENCY...): the .cpp files of this folder as shardcheck_NAME.
function(shardcheck_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  shardcheck_library_of(${name} "${sources}" ${ARGN})
endfunction()

function(shardcheck_library_of name sources)
  add_library(shardcheck_${name} STATIC ${sources})
  target_include_directories(shardcheck_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(shardcheck_${name} PUBLIC ${ARGN})
  shardcheck_combine_sources(shardcheck_${name} ${sources})
endfunction()

# For code that runs spend their time in. The rest is quicker to sanitize unoptimised.
function(shardcheck_hot_loops name)
  if(SHARDCHECK_SANITIZE)
    target_compile_options(shardcheck_${name} PRIVATE $<$<CONFIG:Debug>:-Og>)
    return()
  endif()
  # These let loops be vectorised, and change no value.
  target_compile_options(shardcheck_${name} PRIVATE -fno-math-errno -fno-trapping-math)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_compile_options(shardcheck_${name} PRIVATE -ftree-vectorize -fvect-cost-model=dynamic)
    target_compile_definitions(shardcheck_${name} PRIVATE
                               $<$<BOOL:${SHARDCHECK_HAS_LIBMVEC}>:SHARDCHECK_VECTOR_MATH>)
  endif()
endfunction()

# For code that works on raw bytes: it keeps UBSan's checks of alignment and pointer arithmetic.
function(shardcheck_check_pointers name)
  if(SHARDCHECK_SANITIZE MATCHES undefined)
    target_compile_options(shardcheck_${name} PRIVATE -fsanitize=alignment,pointer-overflow)
  endif()
endfunction()

function(shardcheck_fuse_multiply_adds source)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast
                                                   SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# shardcheck_test(NAME DEPENDENCY...): the .cpp files of this folder as the program NAME_test.
function(shardcheck_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE SHARDCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests are quick to run and slow to compile.
  target_compile_options(${name}_test PRIVATE -O0)
  shardcheck_combine_sources(${name}_test ${sources})
  add_dependencies(test-programs ${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
