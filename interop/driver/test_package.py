"""The three ways to install the driver, each into a fresh virtual environment."""

import shutil
import sys

from interop.driver import wheel
from interop.harness import install
from interop.rpc.peers import equal, unique

_WITHOUT_RUST = {"PATH": "/usr/bin:/bin"}


def install_and_call(stage, requirement, env=None):
    home = stage.cloud.context.new_folder("venv")
    install.step(sys.executable, "-m", "venv", home)
    install.step(home / "bin/pip", "install", requirement, env=env)
    arguments = ["echo_odd_values", stage.url(), stage.cloud.exchange, unique("topic")]
    script = stage.start(home / "bin/python", "-m", "interop.driver.scripts", *arguments, env=env)
    equal((script.wait(60), "Cannot convert" in script.output()), (0, True))


def test_the_wheel_needs_no_rust(stage):
    assert not shutil.which("cargo", path=_WITHOUT_RUST["PATH"])
    folder = stage.cloud.context.new_folder("wheel")
    wheel.maturin("build", "--release", "--locked", "--out", folder)
    [built] = folder.glob("*-abi3-manylinux*.whl")
    install_and_call(stage, built, _WITHOUT_RUST)


def test_a_git_url_installs(stage):
    install_and_call(stage, f"git+file://{install.REPOSITORY}#subdirectory=crates/rpc/python")


def test_the_source_package_installs(stage):
    folder = stage.cloud.context.new_folder("sdist")
    wheel.maturin("sdist", "--out", folder)
    install_and_call(stage, *folder.glob("*.tar.gz"))
