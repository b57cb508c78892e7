from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

FLAGS = {"cxx": ["-O0", "-g0"], "nvcc": ["-lineinfo"]}

setup(
    name="swish",
    ext_modules=[CUDAExtension("swish", ["operators.cpp", "swish.cu"], extra_compile_args=FLAGS)],
    cmdclass={"build_ext": BuildExtension},
)
