foreach(folder scenario torch dumps cpp)
  add_subdirectory(${folder})
endforeach()
