"""cmake --install. One build is configured anew for each layout, and is gone when the tests run."""

import shutil

import pytest
from installed import (
    CONSUMERS,
    JOBS,
    attempt,
    check_cmake_project,
    check_jobs,
    check_pkg_config_project,
    copy_source,
    output_of,
)

# The folders of the command and of the libraries.
LAYOUTS = {
    "plain": ("bin", "lib"),
    "lib64": ("bin", "lib64"),
    "multiarch": ("bin", "lib/" + output_of("cc", "-dumpmachine").strip()),
    "deep": ("libexec/gpu/bin", "lib"),
}


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    """Each has been moved since it was installed. `fixed` has its libraries in `outside`."""
    top = tmp_path_factory.mktemp("cmake")
    source = copy_source(top / "source")
    build = source / "build"
    for name, (commands, libraries) in (LAYOUTS | {"fixed": ("bin", top / "outside")}).items():
        folders = (f"-DCMAKE_INSTALL_BINDIR={commands}", f"-DCMAKE_INSTALL_LIBDIR:PATH={libraries}")
        parts = ("-DVRAMLET_TESTS=OFF", "-DVRAMLET_PYTHON=OFF")
        output_of("cmake", "-S", source, "-B", build, *parts, *folders)
        output_of("cmake", "--build", build, "--parallel", JOBS)
        output_of("cmake", "--install", build, "--prefix", top / "first")
        (top / "first").rename(top / name)
    shutil.rmtree(source)
    return top


@pytest.fixture
def spare(prefixes, gpu):
    """A prefix that the test may change."""
    return shutil.copytree(prefixes / "plain", gpu.folder / "prefix", symlinks=True)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_runs_jobs_after_a_move(prefixes, gpu, name):
    commands, libraries = (prefixes / name / folder for folder in LAYOUTS[name])
    check_jobs(gpu, commands / "vramlet", libraries / "vramlet")


def test_libraries_in_an_absolute_folder_are_found(prefixes, gpu):
    check_jobs(gpu, prefixes / "fixed/bin/vramlet", prefixes / "outside/vramlet")


def test_a_link_to_the_command_uses_the_preload_of_its_target(prefixes, gpu, spare):
    (spare / "bin/vramlet").unlink()
    (spare / "bin/vramlet").symlink_to(prefixes / "lib64/bin/vramlet")
    check_jobs(gpu, spare / "bin/vramlet", prefixes / "lib64/lib64/vramlet")


@pytest.mark.parametrize("folder", ["bin", "lib"])
def test_a_folder_of_the_prefix_may_be_a_link(gpu, spare, folder):
    (spare / folder).symlink_to((spare / folder).rename(gpu.folder / "elsewhere"))
    gpu.env["PATH"] = f"{spare}/bin:{gpu.env['PATH']}"
    check_jobs(gpu, "vramlet", (spare / "lib/vramlet").resolve())


def test_the_prefix_may_have_a_space(gpu, spare):
    prefix = spare.rename(gpu.folder / "my tools")
    check_jobs(gpu, prefix / "bin/vramlet", prefix / "lib/vramlet")


def test_a_prefix_that_the_loader_would_split_is_refused(gpu, spare):
    gpu.vramlet = spare.rename(gpu.folder / "a:b") / "bin/vramlet"
    refused = gpu.run("1G")
    assert refused.returncode == 125
    assert "a:b/lib/vramlet/libvramlet-preload.so, for its ':'" in refused.stderr


@pytest.mark.parametrize(("name", "options"), [("preload", ()), ("park", ("--parkable",))])
def test_a_missing_preload_is_named_and_the_job_does_not_start(gpu, spare, name, options):
    (spare / f"lib/vramlet/libvramlet-{name}.so").unlink()
    gpu.vramlet = spare / "bin/vramlet"
    refused = gpu.run("1G", *options, command=("echo", "started"))
    assert (refused.returncode, refused.stdout) == (125, "")
    assert f"libvramlet-{name}.so in {spare}/bin or in ../lib/vramlet" in refused.stderr


@pytest.mark.parametrize("language", CONSUMERS)
@pytest.mark.parametrize("name", ["plain", "multiarch"])
def test_a_separate_project_finds_it_with_cmake(prefixes, host, name, language):
    found = check_cmake_project(host, language, f"-DCMAKE_PREFIX_PATH={prefixes / name}")
    assert found == prefixes / name / LAYOUTS[name][1] / "cmake/vramlet"


@pytest.mark.parametrize("language", CONSUMERS)
@pytest.mark.parametrize("name", ["lib64", "multiarch"])
def test_a_separate_project_finds_it_with_pkg_config(prefixes, host, name, language):
    folder = prefixes / name / LAYOUTS[name][1] / "pkgconfig"
    check_pkg_config_project(host, language, PKG_CONFIG_LIBDIR=str(folder))


def test_pkg_config_names_the_preloads_folder(prefixes, gpu):
    env = gpu.env | {"PKG_CONFIG_LIBDIR": str(prefixes / "lib64/lib64/pkgconfig")}
    folder = output_of("pkgconf", "--variable=preloaddir", "vramlet", env=env).strip()
    assert (prefixes / "lib64/lib64/vramlet").samefile(folder)


def test_cmake_refuses_it_to_a_project_that_needs_a_later_version(prefixes, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(later C)\nfind_package(vramlet 9 REQUIRED)\n"
    )
    refused = attempt("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefixes / 'plain'}", cwd=tmp_path)
    assert refused.returncode != 0
    assert "considered but not accepted" in refused.stdout


def test_the_man_page_and_the_shells_and_systemds_files_come_too(prefixes):
    for name in (
        "share/man/man1/vramlet.1",
        "share/bash-completion/completions/vramlet",
        "share/zsh/site-functions/_vramlet",
        "share/fish/vendor_completions.d/vramlet.fish",
        "lib/systemd/system/vramlet-serve.service",
        "lib/tmpfiles.d/vramlet.conf",
        "lib/sysusers.d/vramlet.conf",
    ):
        assert "vramlet" in (prefixes / "lib64" / name).read_text()
