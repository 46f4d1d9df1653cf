"""The top folders install under the `fewclip` namespace. All the rest is in pyproject.toml."""

from setuptools import find_packages, setup

FOLDERS = ("base", "adapters", "runtime", "export", "serve", "demo", "cli")

setup(
    packages=[f"fewclip.{name}" for name in find_packages(include=[*FOLDERS, *(f"{f}.*" for f in FOLDERS)])],
    package_dir={f"fewclip.{folder}": folder for folder in FOLDERS},
)
