"""The routes, against the commands and the API that they stand for."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.detection_scenes import KINDS, scene
from fewclip.runtime import Classifier, Detector, Inspector, open_image
from fewclip.runtime.encoder.checked_graph import CheckedGraph
from fewclip.runtime.encoder.engines import sessions
from tests.cameras import frame_of, grid, write_frames
from tests.cli.running import data, ok
from tests.conftest import picture
from tests.folders import contents
from tests.good_parts import part
from tests.serve.servers import encoded, served

pytestmark = pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")
RED, YELLOW = encoded(picture("red", 50)), [encoded(picture((230, 220, 30), seed)) for seed in range(12)]


@pytest.fixture
def client(bundle):
    with served(bundle) as client:
        yield client


def refusal(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]


def test_a_body_or_a_form_gets_the_line_of_predict(client, bundle, tmp_path):
    (tmp_path / "Käse.png").write_bytes(RED)
    expected = data("predict", bundle, tmp_path / "Käse.png")
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    for path, sent in [
        ("<body>", {"content": RED}),
        ("<body>", {"content": RED, "headers": as_curl_sends_it}),
        ("<body>", {"content": iter([RED[:99], RED[99:]])}),
        ("Käse.png", {"files": {"image": ("Käse.png", RED)}}),
        ("a.png", {"files": {"any name": ("a.png", RED)}, "data": {"boxes": ""}}),
    ]:
        assert client.post("/predict", **sent).json() == pytest.approx(expected | {"path": path}, abs=1e-5)


def test_each_box_gets_the_answer_of_its_crop(client, bundle):
    halves = [picture("red", [0, 0, 0]), picture("blue", [0, 2, 0])]
    frame = halves[0].crop((0, 0, 96, 40))
    frame.paste(halves[1], (48, 0))
    boxes, image = [[0, 0, 0.5, 1], [0.5, 0, 0.5, 1]], encoded(frame)
    in_query = client.post("/predict", params={"boxes": json.dumps(boxes)}, content=image).json()
    in_form = client.post(
        "/predict", data={"boxes": json.dumps(boxes)}, files={"f": ("<body>", image)}
    ).json()
    assert in_query == in_form
    assert [(a["box"], a["label"]) for a in in_query] == [(boxes[0], "red"), (boxes[1], "blue")]
    alone = Classifier.load(bundle).predict(halves)
    assert [a["confidence"] for a in in_query] == pytest.approx([p.confidence for p in alone], abs=1e-4)
    assert client.post("/predict?boxes=[]", content=image).json() == []


def test_a_bad_request_gets_400_with_the_cause(client):
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    for cause, query, sent in [
        ("no image", "", {}),
        ("cut short", "", {"content": RED[:200]}),
        ("not an image", "", {"json": {"image": "aGk="}}),
        ("a.png is empty", "", {"files": {"image": ("a.png", b"")}}),
        ("2 files", "", {"files": {"a": RED, "b": RED}}),
        ("no image", "", {"files": {"image": (None, "a.png")}}),
        ("multipart", "", {"content": RED, "headers": form}),
        ("no parameter 'box'", "box=0,0,1,1", {"content": RED}),
        ("JSON list", "boxes=0,0,1,1", {"content": RED}),
        ("JSON list", "boxes=[0,0,1,1]", {"content": RED}),
        ("JSON list", "boxes=" + "[" * 5000, {"content": RED}),
        ("fractions", "boxes=[[10,10,200,100]]", {"content": RED}),
        ("fractions", "boxes=[[0,0,1,NaN]]", {"content": RED}),
        ("fractions", "boxes=[[0,0,1]]", {"content": RED}),
        ("fractions", "boxes=[[0,0,1,null]]", {"content": RED}),
        ("fractions", f"boxes=[[0,0,1,{'9' * 400}]]", {"content": RED}),
        ("limit of 300", f"boxes={[[0, 0, 1, 1]] * 301}", {"content": RED}),
        ("twice", "boxes=[]&boxes=[[0,0,1,1]]", {"content": RED}),
    ]:
        assert cause in refusal(client.post(f"/predict?{query}", **sent), 400), query[:50]


def test_an_answer_says_how_long_the_model_took(client):
    answer = client.post("/predict", content=RED)
    name, _, milliseconds = answer.headers["server-timing"].partition(";dur=")
    assert name == "predict" and 0 < float(milliseconds) < 1000 * answer.elapsed.total_seconds()


def test_examples_are_taught_saved_listed_and_removed(client, bundle):
    label = "gelb & <grün>"
    one = client.post("/examples", params={"label": label}, content=YELLOW[0]).json()
    files = [("image", (f"{i}.png", YELLOW[i])) for i in (1, 2)]
    two = client.post("/examples", data={"label": label}, files=files).json()
    assert "the smallest class has only 1" in one["warnings"][0]
    saved = data("info", bundle, "--examples")["examples"]
    sources = zip(one["ids"] + two["ids"], ["<body>", "1.png", "2.png"], strict=True)
    assert [(e["id"], e["label"], e["source"]) for e in saved[18:]] == [(k, label, s) for k, s in sources]
    assert client.get("/examples").json() == saved
    assert client.post("/predict", content=YELLOW[0]).json()["label"] == label
    assert client.get("/info").json() == data("info", bundle)

    assert client.delete("/examples", params={"id": two["ids"]}).json() == {"ids": two["ids"]}
    assert client.delete("/examples", params={"label": label}).json() == {"ids": one["ids"]}
    assert data("info", bundle, "--examples")["examples"] == saved[:18]


def test_a_warning_goes_to_the_caller_each_time(client):
    answers = [client.post("/examples?label=red", content=RED).json() for _ in range(3)]
    assert ["duplicate" in str(answer["warnings"]) for answer in answers] == [False, True, True]


def test_a_refused_change_changes_nothing(client, bundle):
    before, listed = contents(bundle), client.get("/examples").json()
    files = [("image", ("good.png", RED)), ("image", ("bad.png", b"no"))]
    assert "bad.png" in refusal(client.post("/examples?label=red", files=files), 400)
    assert "label is missing" in refusal(client.post("/examples", content=RED), 400)
    assert "empty" in refusal(client.post("/examples?label=", content=RED), 400)
    assert "UTF-8" in refusal(client.post("/examples?label=K%E4se", content=RED), 400)
    assert "own labels" in refusal(client.post("/examples?label=red&boxes=[]", content=RED), 400)
    assert "no regions" in refusal(client.post("/examples?label=red&region=a", content=RED), 400)
    assert "'lable'" in refusal(client.post("/examples", data={"lable": "red"}, files={"f": RED}), 400)
    refusal(client.post('/examples?boxes=[{"label":"red","box":[0,0,1,1]}]', content=RED), 400)
    assert "'00'" in refusal(client.delete("/examples", params={"id": [listed[0]["id"], "00"]}), 404)
    assert "no class" in refusal(client.delete("/examples?label=pink"), 404)
    for query in ("", "label=red&id=00", "label=red&label=blue", "ids=00"):
        refusal(client.delete(f"/examples?{query}"), 400)
    assert (contents(bundle), client.get("/examples").json()) == (before, listed)


def test_the_servers_own_faults_get_500(bundle, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def broken(*_, **__):
        raise sessions.DeviceError("onnxruntime failed")

    with served(bundle, say=(said := []).append) as client:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            assert "No space" in refusal(client.post("/examples?label=yellow", content=YELLOW[0]), 500)
        assert len(client.get("/examples").json()) == 18
        assert "No space" in said[0]
        monkeypatch.setattr(CheckedGraph, "outputs", broken)
        refusal(client.post("/predict", content=RED), 500)


def test_a_zipped_bundle_answers_but_does_not_learn(bundle):
    with served(shutil.make_archive(bundle, "zip", bundle)) as client:
        assert client.post("/predict", content=RED).json()["label"] == "red"
        assert "unzip it" in refusal(client.post("/examples?label=red", content=RED), 500)


def test_an_emptied_bundle_says_so_and_learns_again(client):
    for label in ("red", "green", "blue"):
        assert len(client.delete("/examples", params={"label": label}).json()["ids"]) == 6
    assert "/examples" in refusal(client.post("/predict", content=RED), 409)
    client.post("/examples?label=rot", content=RED)
    assert client.post("/predict", content=RED).json()["label"] == "rot"


def test_callers_and_other_writers_lose_none_of_each_others_examples(client, bundle):
    def teach(i):
        if i % 3:
            return client.post("/examples?label=yellow", content=YELLOW[i]).json()["ids"]
        with Classifier.edit(bundle) as classifier:
            return classifier.add(YELLOW[i], "yellow")

    with ThreadPoolExecutor(4) as pool:
        ids = {key for (key,) in pool.map(teach, range(12))}
    assert {example.id for example in Classifier.load(bundle).examples[18:]} == ids
    ok("rename", bundle, "red", "crimson")
    assert client.post("/predict", content=RED).json()["label"] == "crimson"
    assert len(client.get("/examples").json()) == 30


def test_the_metrics_count_what_happened(client):
    for content in (RED, RED, b"no"):
        answer = client.post("/predict", content=content).json()
    client.get("/no/such/page")
    families = text_string_to_metric_families(client.get("/metrics").text)
    found = {
        (s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for f in families for s in f.samples
    }
    assert "error" in answer
    assert found["fewclip_requests_total", "POST /predict", "200"] == 2
    assert found["fewclip_requests_total", "POST /predict", "400"] == 1
    assert found["fewclip_requests_total", "other", "404"] == 1
    assert found["fewclip_request_seconds_count", "POST /predict"] == 2
    assert sum(count for key, count in found.items() if key[:2] == ("fewclip_answers_total", "red")) == 2
    assert (found["fewclip_examples",], found["fewclip_requests_held", "predict"]) == (18, 0)


def test_a_blurred_lens_shows_in_the_metrics_and_is_said_once(bundle, shots):
    sharp = open_image(shots / "red" / "0.png")
    with served(bundle, say=(said := []).append) as client:

        def is_blurred_after(image, times):
            for _ in range(times):
                client.post("/predict", content=encoded(image))
            return 'fewclip_drift{cause="blurred"} 1.0' in client.get("/metrics").text

        assert not is_blurred_after(sharp, 10)
        assert is_blurred_after(Image.new("RGB", sharp.size, "grey"), 40)
    assert len(said) == 1 and said[0].startswith("warning: drift: ")


def test_a_region_is_taught_by_its_name(tiny, tmp_path):
    Classifier(tiny, regions=grid(2, 1)).fit(write_frames(tmp_path / "set", 2, 1, range(3))).save(
        tmp_path / "b"
    )
    (frame := frame_of(2, 1, 9)[0]).paste(picture("green", 0, (40, 40)), (40, 0))
    with served(tmp_path / "b") as client:
        taught = client.post("/examples?label=green&region=bay 1", content=encoded(frame)).json()
        answer = client.post("/predict", content=encoded(frame)).json()
        assert "bay 9" in refusal(client.post("/examples?label=red&region=bay 9", content=RED), 400)
    assert (answer["regions"]["bay 1"]["label"], answer["counts"]["green"]) == ("green", 1)
    assert answer["version"] == taught["version"]


@pytest.mark.slow
def test_a_detector_is_taught_boxes_as_its_answers_list_them(tiny, tmp_path):
    first, boxes = scene(next(iter(KINDS)), 0, 4, size=(160, 120))
    (detector := Detector(tiny)).add(first, boxes)
    detector.save(tmp_path / "counter")
    frame = encoded(first.transpose(Image.Transpose.FLIP_TOP_BOTTOM))
    objects = [{"label": "new", "box": [0.25, 0.25, 0.125, 0.125], "confidence": 0.5}]
    with served(tmp_path / "counter") as client:
        assert "JSON list" in refusal(client.post("/examples?boxes=[[0,0,1,1]]", content=frame), 400)
        refusal(client.post("/examples?label=nut", content=frame), 400)
        (key,) = client.post("/examples", data={"boxes": json.dumps(objects)}, files={"f": frame}).json()[
            "ids"
        ]
        assert "new" in client.post("/predict", content=frame).json()["counts"]
    ((label, box),) = Detector.load(tmp_path / "counter").boxes(key)
    assert (label, list(box)) == ("new", pytest.approx(objects[0]["box"]))


def test_a_newer_state_is_taken_and_the_devices_own_examples_stay(client, bundle, tmp_path):
    (older,) = (path.read_bytes() for path in bundle.glob("state-*"))
    (newer := Classifier.load(bundle)).add(YELLOW[:3], "yellow")
    newer.save(tmp_path / "newer")
    own = client.post("/examples?label=red", content=RED).json()["ids"]
    reply = client.post("/update", content=next((tmp_path / "newer").glob("state-*")).read_bytes()).json()
    answer = client.post("/predict", content=YELLOW[0]).json()
    assert (reply["kept"], answer["label"]) == (own, "yellow")
    assert reply["version"] == answer["version"] == Classifier.load(bundle).version
    assert "rollback" in refusal(client.post("/update", content=older), 400)
    assert "mine.png" in refusal(client.post("/update", files={"state": ("mine.png", RED)}), 400)
    zipped = Path(shutil.make_archive(tmp_path / "newer", "zip", tmp_path / "newer")).read_bytes()
    assert client.post("/update", content=zipped).status_code in (400, 413)


def test_an_inspector_is_served_alike(inspector, tmp_path):
    scratched = encoded(part(100, scratched=True))
    (tmp_path / "scratched.png").write_bytes(scratched)
    with served(inspector) as client:
        answer = client.post("/predict", content=scratched).json()
        line = data("predict", inspector, tmp_path / "scratched.png")
        assert (answer["verdict"], answer.keys()) == ("fail", line.keys())
        assert answer["score"] == pytest.approx(line["score"], rel=1e-3)
        assert client.get("/info").json() == data("info", inspector)
        assert "cut short" in refusal(client.post("/predict", content=scratched[:200]), 400)
        assert "--region" in refusal(client.post("/predict?boxes=[[0,0,1,1]]", content=scratched), 400)

        client.post("/examples?label=scratch", content=scratched)
        assert client.post("/predict", content=scratched).json()["defect"] == "scratch"
        client.delete("/examples?label=scratch")
        (key,) = client.post("/examples", content=scratched).json()["ids"]
        assert client.post("/predict", content=scratched).json()["verdict"] == "pass"
        assert Inspector.load(inspector).predict(scratched).verdict == "pass"
        client.delete("/examples", params={"id": key})
        assert client.post("/predict", content=scratched).json()["verdict"] == "fail"


@pytest.mark.slow
def test_the_openapi_page_works_with_nothing_but_this_server(bundle, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    (tmp_path / "red.png").write_bytes(RED)
    with served(bundle, token="a token") as client, sync_playwright() as playwright:
        browser, elsewhere = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.route(
            lambda url: not url.startswith(f"{client.base_url}/"),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.goto(str(client.base_url))
        page.get_by_role("button", name="Authorize").first.click()
        page.locator(".modal-ux input").fill("a token")
        page.locator(".modal-ux button.authorize").click()
        page.locator(".modal-ux button.btn-done").click()
        page.get_by_text("/predict", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        page.locator("input[type=file]").set_input_files(tmp_path / "red.png")
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"label": "red"', timeout=120_000)
        assert elsewhere == []
