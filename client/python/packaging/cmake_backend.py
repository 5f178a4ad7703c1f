"""The PEP 517 backend for `pip install .`: builds the package with CMake, and archives it.

It needs only the standard library, so installing works without a package index and in an
interpreter that has neither setuptools nor wheel. pip runs it in the repository's root.
"""

import base64
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

if sys.version_info < (3, 11):
    sys.exit("larder-cache needs Python 3.11 or later")

import tomllib

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())["project"]
VERSION = re.findall(r"project\(larder VERSION (\S+)", Path("CMakeLists.txt").read_text())[0]
STEM = f"{PROJECT['name'].replace('-', '_')}-{VERSION}"
METADATA = (
    f"Metadata-Version: 2.2\nName: {PROJECT['name']}\nVersion: {VERSION}\n"
    f"Summary: {PROJECT['description']}\nRequires-Python: {PROJECT['requires-python']}\n"
).encode()
SOURCES = ("CMakeLists.txt", "README.md", "client", "deploy", "proto", "pyproject.toml")


def _run_cmake(*arguments: str) -> None:
    if shutil.which("cmake") is None:
        sys.exit("building larder-cache needs CMake 4.4 and GCC 16 on PATH (conda-forge has both)")
    if subprocess.run(["cmake", *arguments]).returncode != 0:
        sys.exit("building larder-cache failed; the cause is above")


def _build_package() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as build:
        generator = ["-GNinja"] if shutil.which("ninja") else []
        _run_cmake("-S.", f"-B{build}", *generator, "-DLARDER_DAEMON=OFF", "-DLARDER_PYTHON=ON",
                   f"-DPython3_EXECUTABLE={sys.executable}")
        _run_cmake("--build", build, "--target=larder_python",
                   f"--parallel={len(os.sched_getaffinity(0))}")
        package = Path(build, "python", "larder")
        return {f"larder/{path.name}": path.read_bytes() for path in sorted(package.iterdir())}


def _get_wheel_tag() -> str:
    abi = sysconfig.get_config_var("SOABI").split("-")[1]
    platform = re.sub("[-.]", "_", sysconfig.get_platform())
    return f"cp{sysconfig.get_config_var('py_version_nodot')}-cp{abi}-{platform}"


def _format_record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: object = None) -> str:
    info, tag = f"{STEM}.dist-info", _get_wheel_tag()
    files = _build_package()
    files[f"{info}/METADATA"] = METADATA
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: larder\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = "".join(_format_record_line(*file) for file in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()

    wheel = Path(wheel_directory, f"{STEM}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    sdist = Path(sdist_directory, f"{STEM}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive:
        for source in SOURCES:
            archive.add(source, f"{STEM}/{source}",
                        filter=lambda member: None if "__pycache__" in member.name else member)
        info = tarfile.TarInfo(f"{STEM}/PKG-INFO")
        info.size = len(METADATA)
        archive.addfile(info, io.BytesIO(METADATA))
    return sdist.name
