"""An API service under Debian's uWSGI and Apache, with several processes."""

import json
import shutil
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from interop.driver import wheel
from interop.harness.process import accepts, free_port
from interop.oslo.suite import oslo_python
from interop.rpc.peers import equal

_APP = Path(__file__).with_name("app.py")
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def packages():
    [folder] = oslo_python().parents[1].glob("lib/*/site-packages")
    return folder


def serve_and_ask(stage, port, *command):
    env = {"TRANSPORT_URL": stage.url(), "EXCHANGE": stage.cloud.exchange}
    server = stage.start(*command, env=env | {"TOPIC": stage.rabbit.serve()})
    server.wait_until("the web server", lambda: accepts(port))

    def ask(number):
        with _HTTP.open(f"http://127.0.0.1:{port}/?{number}", timeout=60) as response:
            return int(json.load(response))

    try:
        with ThreadPoolExecutor(8) as pool:
            equal(list(pool.map(ask, range(64))), list(range(64)))
    except OSError as error:
        raise AssertionError(server.output()) from error
    equal(server.terminate(), 0)
    for trouble in ("Segmentation", "Fatal Python", "panicked", "NO MERCY"):
        assert trouble not in server.output(), server.output()


def test_uwsgi_that_forks_after_loading_with_and_without_threads(stage):
    for flags in ([], ["--threads", "4"]):
        port = free_port()
        flags += ["--plugin", "python3", "--master", "--processes", "2", "--die-on-term"]
        flags += ["--pythonpath", packages(), "--pythonpath", wheel.unpacked(), "--need-app"]
        flags += ["--http-socket", f"127.0.0.1:{port}", "--wsgi-file", _APP]
        serve_and_ask(stage, port, "/usr/bin/uwsgi-core", *flags)


def test_mod_wsgi_in_the_main_interpreter_and_in_one_of_its_own(stage):
    # Apache gives up root, and its user can read nothing in root's home.
    folder = Path(stage.cloud.cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    for source in (packages(), wheel.unpacked()):
        shutil.copytree(source, folder / "site", dirs_exist_ok=True)
    shutil.copy(_APP, folder)
    for group in ("%{GLOBAL}", "api"):
        port = free_port()
        (folder / "apache.conf").write_text(f"""
            LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
            LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
            LoadModule wsgi_module /usr/lib/apache2/modules/mod_wsgi.so
            ServerName localhost
            Listen 127.0.0.1:{port}
            PidFile {folder}/pid
            ErrorLog "|/bin/cat"
            User nobody
            Group nogroup
            WSGISocketPrefix {folder}/wsgi
            WSGIDaemonProcess api processes=2 threads=4 python-path={folder}/site
            WSGIScriptAlias / {folder}/app.py process-group=api application-group={group}
        """)
        command = ["/usr/sbin/apache2", "-d", folder, "-f", "apache.conf", "-DFOREGROUND"]
        serve_and_ask(stage, port, *command)
