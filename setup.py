"""Package discovery. The rest of the metadata is in setup.cfg."""

from setuptools import find_namespace_packages, setup

# The top-level name `kernels` belongs to another project, so kernels/ is installed as
# mlp_accel.kernels. The symbolic link of that name is absent from an sdist and some clones.
packages = find_namespace_packages(include=["mlp_accel", "mlp_accel.*"])
kernels = find_namespace_packages(include=["kernels", "kernels.*"])

setup(
    packages=sorted({*packages, *(f"mlp_accel.{name}" for name in kernels)}),
    package_dir={"mlp_accel": "mlp_accel", "mlp_accel.kernels": "kernels"},
    package_data={"": ["*.*"]},
)
