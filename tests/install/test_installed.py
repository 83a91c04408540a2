"""What `cmake --install` gives, used from outside the tree as another project would."""

import os
import re
import shlex
import subprocess

import pytest

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
LIBRARIES = ["libtsrdb", "libtsrdb-formats", "libtsrdb-remote"]

# Importing reaches every parser, and with them every library that a static link must name.
FORMATS_PROGRAM = """
#include <tsrdb_formats.h>
int main(void) {
    const char *path = "absent.safetensors";
    tsr_source *source;
    tsr_free(NULL);
    return tsr_source_open(&path, 1, NULL, &source, NULL) != TSR_ERR_NOT_FOUND;
}
"""

REMOTE_PROGRAM = """
#include <tsrdb_remote.h>
int main(void) {
    tsr_remote *remote;
    if (tsr_remote_open("file:///absent/remote", NULL, &remote, NULL) != TSR_OK)
        return 1;
    tsr_status status = tsr_pull("pulled.tsr", remote, NULL, NULL, NULL, NULL);
    tsr_remote_close(remote);
    tsr_free(NULL);
    return status != TSR_ERR_NOT_FOUND;
}
"""


def run(*argv, cwd=None, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run([str(arg) for arg in argv], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def needed_libraries(path):
    return set(re.findall(r"NEEDED.*\[([^.]+)\.so", run("readelf", "--dynamic", path, LC_ALL="C")))


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Installed in one place and moved to another, so that no absolute path can work by luck."""
    parent = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build, "--prefix", parent / "first")
    return (parent / "first").rename(parent / "moved")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libtsrdb.so")).parent


@pytest.fixture
def project(readme_block, tmp_path):
    (tmp_path / "tsrdb.c").write_text(readme_block("c"))
    (tmp_path / "formats.c").write_text(FORMATS_PROGRAM)
    (tmp_path / "remote.c").write_text(REMOTE_PROGRAM)
    return tmp_path


def run_example(program, **variables):
    directory = program.with_name(program.name + "-run")
    directory.mkdir()
    run(program, cwd=directory, **variables)
    return directory


def assert_readme_example_works(prefix, program, **variables):
    stores = [head.parent for head in run_example(program, **variables).glob("*/HEAD")]
    assert stores, "the example made no store"
    for store in stores:
        run(prefix / "bin" / "tsrdb", "verify", store)


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_programs_build_through_pkg_config(prefix, libdir, project, static):
    for source, package in [("tsrdb", "tsrdb"), ("formats", "tsrdb-formats"), ("remote", "tsrdb-remote")]:
        query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, package]
        flags = shlex.split(run(*query, PKG_CONFIG_LIBDIR=libdir / "pkgconfig"))
        if static:
            flags = [f"-l:lib{flag[2:]}.a" if flag.startswith("-ltsrdb") else flag for flag in flags]
        run("cc", "-std=c11", *STRICT, f"{source}.c", *flags, "-o", source, cwd=project)
        assert ("libtsrdb" in needed_libraries(project / source)) != static
    assert_readme_example_works(prefix, project / "tsrdb", LD_LIBRARY_PATH=libdir)
    run_example(project / "formats", LD_LIBRARY_PATH=libdir)
    run_example(project / "remote", LD_LIBRARY_PATH=libdir)


def test_programs_build_through_find_package(prefix, project):
    (project / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(example C)
        find_package(tsrdb 0.1 REQUIRED)
        foreach(name tsrdb formats remote)
          foreach(target ${name} ${name}_static)
            add_executable(${target} ${name}.c)
            target_link_libraries(${target} PRIVATE tsrdb::${target})
          endforeach()
        endforeach()
    """)
    run("cmake", "-B", "out", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("cmake", "--build", "out", cwd=project)
    for suffix in ("", "_static"):
        assert_readme_example_works(prefix, project / "out" / f"tsrdb{suffix}")
        run_example(project / "out" / f"formats{suffix}")
        run_example(project / "out" / f"remote{suffix}")
        assert ("libtsrdb" in needed_libraries(project / "out" / f"tsrdb{suffix}")) == (suffix == "")


def test_command_man_page_and_pkg_config_agree_on_the_version(prefix, libdir):
    version = run("pkg-config", "--modversion", "tsrdb", PKG_CONFIG_LIBDIR=libdir / "pkgconfig").strip()
    assert f'#define TSR_VERSION "{version}"' in (prefix / "include" / "tsrdb.h").read_text()
    assert version in run(prefix / "bin" / "tsrdb", "--version")
    assert ".TH" in (prefix / "share" / "man" / "man1" / "tsrdb.1").read_text()


def test_only_the_public_headers_and_the_command_are_installed(prefix, repository):
    assert set(os.listdir(prefix / "include")) == set(os.listdir(repository / "include"))
    assert os.listdir(prefix / "bin") == ["tsrdb"]


@pytest.mark.parametrize("compiler, language, standard", [("cc", "c", "c11"), ("c++", "c++", "c++11")])
def test_each_header_compiles_alone(prefix, tmp_path, compiler, language, standard):
    for header in (prefix / "include").iterdir():
        source = tmp_path / "source"
        source.write_text(f"#include <{header.name}>\n#include <{header.name}>\n")
        run(compiler, "-x", language, f"-std={standard}", *STRICT, "-fsyntax-only", "-I", header.parent, source)


def library_of(header):
    return {"tsrdb_formats.h": "libtsrdb-formats", "tsrdb_remote.h": "libtsrdb-remote"}.get(header.name, "libtsrdb")


def declared_functions(prefix, library):
    headers = (prefix / "include").iterdir()
    text = "".join(header.read_text() for header in headers if library_of(header) == library)
    return set(re.findall(r"^TSR_API [^;(]*?(\w+)\(", text, re.MULTILINE))


def test_cpp_links_to_every_public_function(prefix, libdir, tmp_path):
    includes = "".join(f"#include <{header}>\n" for header in os.listdir(prefix / "include"))
    uses = "".join(f"auto use_{name} = {name};\n" for lib in LIBRARIES for name in declared_functions(prefix, lib))
    (tmp_path / "main.cpp").write_text(f"{includes}{uses}int main() {{}}\n")
    flags = [f"-l{library.removeprefix('lib')}" for library in reversed(LIBRARIES)]
    run("c++", "main.cpp", "-I", prefix / "include", "-L", libdir, *flags, cwd=tmp_path)


@pytest.mark.parametrize("library", LIBRARIES)
def test_shared_library_exports_exactly_its_public_functions(prefix, libdir, library):
    listing = run("nm", "--dynamic", "--defined-only", libdir / f"{library}.so")
    assert {line.split()[-1] for line in listing.splitlines()} == declared_functions(prefix, library)


@pytest.mark.parametrize("library", LIBRARIES)
def test_static_library_keeps_to_its_prefix(libdir, library):
    listing = run("nm", "--extern-only", "--defined-only", libdir / f"{library}.a")
    symbols = re.findall(r"^[0-9a-f]+ \w (\S+)$", listing, re.MULTILINE)
    assert symbols
    assert [symbol for symbol in symbols if not symbol.startswith("tsr_")] == []


def test_core_library_needs_only_lmdb_xxhash_and_libc(libdir):
    parts_of_libc = {"libc", "libm", "libdl", "libpthread", "ld-linux-x86-64", "ld-linux-aarch64"}
    assert needed_libraries(libdir / "libtsrdb.so") - parts_of_libc == {"liblmdb", "libxxhash"}
