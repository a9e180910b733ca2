cmake_minimum_required(VERSION 3.18)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
project(gpushuffle_cuda_example CXX CUDA)

find_package(gpushuffle 0.1 REQUIRED)
set(CMAKE_CUDA_STANDARD 17)

add_executable(shuffle shuffle.cu)
target_link_libraries(shuffle PRIVATE gpushuffle::gpushuffle)
