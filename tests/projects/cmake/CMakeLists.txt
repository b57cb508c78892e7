# An ordinary CUDA project. Its tests are listed by running them during the build, which needs the driver to load.
cmake_minimum_required(VERSION 3.24)
project(saxpy LANGUAGES CXX CUDA)

find_package(CUDAToolkit REQUIRED)
find_package(GTest REQUIRED)
include(GoogleTest)
enable_testing()

add_library(saxpy saxpy.cu)

add_executable(saxpy_test saxpy_test.cpp)
target_link_libraries(saxpy_test PRIVATE saxpy CUDA::cuda_driver CUDA::cudart_static GTest::gtest_main)
gtest_discover_tests(saxpy_test)
