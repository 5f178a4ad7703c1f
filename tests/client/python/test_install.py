"""pip, as a user runs it, with no package index."""

import re
import shutil
import subprocess
import sys

from support import ROOT


def run(*command, **options):
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          **options)


def test_the_package_installs_from_a_git_url_and_runs_against_the_daemon(daemon, root):
    repository, site = root / "repository", root / "site"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "build*", "__pycache__"))
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (["init"], ["add", "."], ["commit", "--message=Test"]):
        run(*git, *step, check=True)
    pip = run(sys.executable, "-m", "pip", "install", "--no-index", "--no-cache-dir",
              f"--target={site}", f"git+file://{repository}")
    assert pip.returncode == 0, pip.stdout
    shutil.rmtree(repository)

    program = """
import importlib.metadata, larder
print(larder.__file__, larder.Client().incr("runs"),
      importlib.metadata.version("larder-cache") == larder.__version__)"""
    output = daemon.spawn(sys.executable, "-c", program, PYTHONPATH=str(site)).finish()
    assert output == f"{site}/larder/__init__.py 1 True"
    assert (site / "larder" / "py.typed").exists()
    (module,) = site.glob("larder/*.so")
    libraries = run("ldd", module, check=True).stdout
    assert not any(name in libraries for name in ("grpc", "protobuf", "jemalloc", "liblarder"))
    # The newest symbol versions of Debian 12's libstdc++.
    headers = run("objdump", "--private-headers", module, check=True).stdout
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", headers))) <= 30
    assert max(map(int, re.findall(r"CXXABI_1\.3\.(\d+)", headers))) <= 13
    assert not re.search(r"RUNPATH|RPATH|GCC_1[3-9]\.", headers)


def test_a_missing_header_is_named_with_its_package(root):
    cmake = run("cmake", f"-S{ROOT}", f"-B{root}", "-GNinja", "-DLARDER_DAEMON=OFF",
                f"-DCMAKE_FIND_ROOT_PATH={root}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY")
    assert cmake.returncode != 0
    for text in ("xxhash.h", "libxxhash-dev", "tl/expected.hpp", "libexpected-dev"):
        assert text in cmake.stdout


def test_an_older_compiler_is_rejected_with_the_required_version(root):
    cmake = run("cmake", f"-S{ROOT}", f"-B{root}", "-GNinja", "-DCMAKE_CXX_COMPILER=g++-12")
    assert cmake.returncode != 0
    assert "requires GCC 16" in cmake.stdout
