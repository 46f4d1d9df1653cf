import os
import socket
import subprocess
import sys
import warnings
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from fewclip.demo.server import check_host
from fewclip.demo.work.uploads import MAX_UPLOAD_MB
from fewclip.runtime import Classifier, FewclipWarning
from tests.conftest import fewclip
from tests.demo.driving import demo, free_port

pytestmark = pytest.mark.slow


def test_the_environment_cannot_open_the_demo_up_and_no_file_stays(tiny, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (secret := tmp_path / "secret.txt").write_text("secret")
    variables = {
        "GRADIO_SERVER_NAME": "127.0.0.2",
        "GRADIO_ANALYTICS_ENABLED": "True",
        "GRADIO_RUN_HISTORY": "True",
        "GRADIO_ALLOWED_PATHS": str(tmp_path),
        "TMPDIR": str(scratch),
    }
    with (
        demo(tiny, env=os.environ | variables) as address,
        httpx.Client(base_url=address, trust_env=False) as web,
    ):
        (server,) = [
            child for child in psutil.Process().children() if str(urlsplit(address).port) in child.cmdline()
        ]
        assert [c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]
        config = web.get("config").json()
        assert config["analytics_enabled"] is False and config["run_history"] is False
        assert web.get(f"gradio_api/file={secret}").status_code == 403
        assert web.get("config", headers={"Host": "rebound.example"}).status_code == 400
        too_large = {"file": bytes(MAX_UPLOAD_MB * 2**20 + 1)}
        assert web.post("gradio_api/component_server", files=too_large).status_code == 413
        assert list(scratch.iterdir())
    assert not list(scratch.iterdir())


def test_sharing_is_off(tiny):
    """Nothing is launched, so that a fault here cannot open a tunnel."""
    script = f"""
import os, gradio
from fewclip.cli import main
def launch(app, share, **_):
    print(share, os.environ.get("GRADIO_SHARE"))
    raise SystemExit
gradio.Blocks.launch = launch
main(["demo", {str(tiny)!r}])
"""
    variables = os.environ | {"GRADIO_SHARE": "True", "GRADIO_ANALYTICS_ENABLED": "False"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "None"], done.stderr


def test_only_a_host_that_others_reach_without_a_password_warns():
    with pytest.warns(FewclipWarning, match="--password-file"):
        assert not check_host("0.0.0.0", None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not check_host("0.0.0.0", "word")
        assert check_host("127.0.0.1", None)


def test_signing_in_saving_and_a_restart(visit, plain, shots, other_photos, tmp_path):
    """On a slim bundle of format 1, through another address than 127.0.0.1."""
    Classifier(plain).fit(shots).save(bundle := tmp_path / "bundle", slim=True)
    (tmp_path / "password").write_text("sésame\n", "utf-8")
    port, red = free_port(), sorted((other_photos / "red").iterdir())
    with demo(bundle, "--host", "127.0.0.2", "--password-file", tmp_path / "password", port=port) as address:
        assert httpx.post(f"{address}gradio_api/component_server", trust_env=False).status_code == 401
        assert httpx.post(f"{address}login", data={"password": "b"}, trust_env=False).is_error
        user = visit(address).sign_in("sésame")  # with no user name
        expect(user.page.get_by_role("checkbox")).not_to_be_checked()
        user.teach("red", red[0])
        user.has_photos("red", 7)
        user.name("bare")
        assert len(Classifier.load(bundle).examples) == 18
        user.press("Save")
        user.is_told("but without “bare”")
        expect(user.find("#unsaved")).to_have_text("Unsaved changes")
        assert len(Classifier.load(bundle).examples) == 19

        for photo, blue, way_out in ((red[1], 7, "Keep both and save"), (red[2], 8, None)):
            with Classifier.edit(bundle) as other:
                other.add(other_photos / "blue" / photo.name, "blue")
            user.teach("red", photo)
            user.press("Save")
            expect(user.find("#asking")).to_be_visible()
            user.press(way_out) if way_out else user.reload().press("Save")
            expect(user.find("#asking")).to_have_count(0)
            user.has(blue=blue, green=6, red=blue + 1, bare=0)
        user.is_told("Saved to")
        assert len(Classifier.load(bundle).examples) == 23

        user.page.context.clear_cookies()
        expect(user.find("#trouble")).to_contain_text("sign-in has expired")
        user.press("Reload")
        user.sign_in("sésame").has_photos("bare", 0)
        user.page.get_by_role("button", name="Find defects").click()
        expect(user.find("#panel .problem")).to_contain_text("cannot be done here")
    expect(user.find("#trouble")).to_contain_text("does not answer")
    with demo(bundle, "--host", "127.0.0.2", port=port):
        expect(user.find("#trouble")).to_contain_text("was restarted")
        user.press("Reload")
        user.ready().has(blue=8, green=6, red=9)


@pytest.mark.parametrize("fault", ["no file", "empty file", "port taken"])
def test_a_bad_start_is_one_line(fault, tiny, tmp_path):
    (tmp_path / "empty").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments, message = {
            "no file": (["--password-file", tmp_path / "missing"], "cannot be read"),
            "empty file": (["--password-file", tmp_path / "empty"], "empty line"),
            "port taken": (["--port", taken.getsockname()[1]], "choose another --port"),
        }[fault]
        done = fewclip("demo", tiny, *arguments)
    assert done.returncode == 1 and message in done.stderr and len(done.stderr.splitlines()) == 1
