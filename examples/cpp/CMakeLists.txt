cmake_minimum_required(VERSION 3.18)
project(gpushuffle_cpp_example CXX)

find_package(gpushuffle 0.1 REQUIRED)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 17)

add_executable(shuffle shuffle.cpp)
target_link_libraries(shuffle PRIVATE gpushuffle::gpushuffle Threads::Threads)

add_executable(shuffle_static shuffle.cpp)
target_link_libraries(shuffle_static PRIVATE gpushuffle::gpushuffle_static Threads::Threads)
