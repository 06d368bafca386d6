"""scripts/package itself."""

from interop.harness.suite import Context
from interop.packages.debian import SCRIPT
from interop.packages.sandbox import Shell, Story, quoted


def run(context: Context) -> Story:
    sh, story, folder = Shell(), Story(context), context.new_folder("with space")
    package = quoted(SCRIPT, "--uncompressed", "--out")

    @story.step
    def what_cannot_be_packaged_is_refused_by_name_and_nothing_is_written() -> None:
        for options, saying in (
            ("--arneb /absent", "there is no file /absent"),
            ("--arneb /etc/passwd", "/etc/passwd is not a program"),
            ("--arneb /bin/true", "/bin/true is not Arneb"),
            ("--arneb", "--arneb needs a value"),
            ("--arneb /absent --release 1-2", "--release takes"),
            ("--arneb /absent --maintainer nobody", "--maintainer takes"),
            ("--arneb /absent snap", "snap is no option"),
        ):
            sh.fails(f"{package} {quoted(folder / 'refused')} {options}", saying)
        assert not any(folder.iterdir())

    @story.step
    def two_builds_give_the_same_bytes_whatever_the_umask() -> None:
        for umask in ("022", "077"):
            sh(f"umask {umask}; {package} {quoted(folder / umask, '--arneb', str(context.binary))}")
        assert len(list((folder / "022").iterdir())) == 4
        sh(quoted("diff", "--recursive", folder / "022", folder / "077"))

    return story
