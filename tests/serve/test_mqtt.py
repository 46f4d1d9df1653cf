"""`fewclip watch --mqtt`, against a real Mosquitto."""

import json
import signal
import socket
import threading
from contextlib import suppress

import jinja2
import pytest

from fewclip.runtime import Classifier, FewclipError
from fewclip.runtime.images.image import open_image
from fewclip.serve import mqtt
from fewclip.serve.broker import Broker, find_broker
from fewclip.serve.home_assistant import discovery
from fewclip.serve.mqtt import Publisher
from tests.cameras import frame_of, grid, write_frames
from tests.cli.running import ok, run
from tests.serve.brokers import Mosquitto, Subscriber, retained, write_certificate
from tests.serve.servers import running, until
from tests.serve.watchers import watch_of
from tests.videos import Camera, write_video

PREDICTION, INSPECTION = (
    dict.fromkeys(k.split()) for k in ("label confidence unknown", "verdict score defect")
)


@pytest.fixture
def clip(shots, tmp_path):
    labels = ["red"] * 30 + ["blue"] * 30
    return write_video(tmp_path / "clip.mkv", [open_image(shots / label / "0.png") for label in labels])


@pytest.fixture
def publisher_to(bundle, clip, tmp_path):
    return lambda broker, say: Publisher(
        Broker("127.0.0.1", broker.port, "t"), watch_of(bundle, clip, say, state=tmp_path), announce=False
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mqtt://127.0.0.1", Broker("127.0.0.1", 1883, "fewclip/c__")),
        (" MQTT://127.0.0.1:9/Line%201/Tür/ ", Broker("127.0.0.1", 9, "Line 1/Tür")),
        ("mqtt://a%40b:p%2F@[::1]/t", Broker("::1", 1883, "t", "a@b", "p/")),
    ],
)
def test_a_url_is_taken_apart(url, expected):
    assert find_broker(url, "c++") == expected


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "mqtt://"),
        ("127.0.0.1:1883", "mqtt://"),
        ("http://me:s3cret@127.0.0.1", "mqtt://"),
        ("mqtt://me:s3cret/x@127.0.0.1", "bad host or port"),
        ("mqtt://localhost:1/s3cret@127.0.0.1", "@ after"),
        ("mqtt://:s3cret@127.0.0.1", "no user"),
        *((f"mqtt://me:s3cret@127.0.0.1/{t}", "plain topic") for t in ("a/#", "a/+/b", "$SYS", "a?qos=2")),
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url, cause):
    with pytest.raises(FewclipError, match=cause) as refused:
        find_broker(url, "name")
    assert "s3cret" not in str(refused.value)


def test_each_line_is_published_between_online_and_offline(broker, bundle, clip):
    with Subscriber(broker) as subscriber:
        done = ok("watch", bundle, clip, "--mqtt", f"mqtt://{broker.address}")
        assert subscriber.wait("fewclip/bundle", 60) == done.out.splitlines()
        assert subscriber.wait("fewclip/bundle/availability", 2) == ["online", "offline"]
    assert (done.err, retained(broker)) == ("", {"fewclip/bundle/availability": "offline"})


def test_only_changes_are_retained(broker, bundle, clip):
    done = ok("watch", bundle, clip, "--changes", "--mqtt", f"mqtt://{broker.address}/line/1")
    assert [line["label"] for line in done.json_lines()] == ["red", "blue"]
    assert json.loads(retained(broker)["line/1"]) == done.json_lines()[-1]


def test_tls_and_a_password_from_a_file(bundle, clip, tmp_path):
    tls, (stranger, _) = write_certificate(tmp_path), write_certificate(tmp_path, "stranger")
    (right := tmp_path / "right").write_bytes("\ufeffpäss word#\r\n".encode())
    (wrong := tmp_path / "wrong").write_text("s3cret")

    def watch(scheme, password, *flags):
        url = f"{scheme}://line@{broker.address}/t"
        return run(
            "watch", bundle, clip, "--changes", "--mqtt", url, "--mqtt-password-file", password, *flags
        )

    with Mosquitto(tmp_path, ("line", "päss word#"), tls) as broker:
        for cause, done in [
            ("Not authorized", watch("mqtts", wrong, "--mqtt-ca-file", tls[0])),
            ("not trusted", watch("mqtts", right, "--mqtt-ca-file", stranger)),
            ("not trusted", watch("mqtts", right)),
            ("as a certificate", watch("mqtts", right, "--mqtt-ca-file", wrong)),
            ("mqtt:// or mqtts://", watch("mqtt", right)),
            ("not encrypted", watch("mqtt", right, "--mqtt-ca-file", tls[0])),
        ]:
            assert (done.status, done.out, cause in done.err, "s3cret" in done.err) == (1, "", True, False)
        assert watch("mqtts", right, "--mqtt-ca-file", tls[0]).status == 0
        assert json.loads(retained(broker)["t"])["label"] == "blue"


def test_a_broker_that_never_worked_is_an_error(bundle, clip):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run("watch", bundle, clip, "--mqtt", f"mqtt://127.0.0.1:{closed.getsockname()[1]}")
    assert (done.status, done.out, "cannot reach" in done.err) == (1, "", True)


@pytest.mark.slow
def test_a_backlog_outlasts_both_and_a_persistent_subscriber_gets_it_in_order(
    publisher_to, tmp_path, monkeypatch
):
    saving, said = ["persistence true", f"persistence_location {tmp_path}/"], []
    with Mosquitto(tmp_path, settings=saving) as broker:
        with Subscriber(broker, "plc"):
            pass
        broker.process.terminate()  # it saves the subscription, so nothing is missed after the kill
        broker.process.wait()
        broker.start()
        with (
            monkeypatch.context() as patch,
            pytest.raises(FewclipError, match="30 of the answers"),
            publisher_to(broker, said.append) as publisher,
        ):
            broker.kill()
            until(lambda: said)
            patch.setattr(mqtt, "PATIENCE", 0.05)
            for number in range(30):
                publisher.on_line({"frame": number})
        broker.start()
        with publisher_to(broker, pytest.fail) as publisher:
            publisher.on_line({"frame": 30})
        with Subscriber(broker, "plc") as subscriber:
            assert list(map(json.loads, subscriber.wait("t", 31))) == [{"frame": n} for n in range(31)]


def test_past_its_budget_the_backlog_drops_the_oldest(publisher_to, broker, monkeypatch):
    monkeypatch.setattr(mqtt, "BACKLOG", 100_000)
    publisher = publisher_to(broker, (said := []).append)
    for number in range(200):
        publisher.on_line({"frame": number, "padding": "x" * 1000})
    with Subscriber(broker) as subscriber, publisher:
        until(lambda: [line["frame"] for line in subscriber.json("t")[-1:]] == [199])
    numbers = [line["frame"] for line in subscriber.json("t")]
    assert numbers == list(range(numbers[0], 200)) and 100 < numbers[0] < 170
    assert len(said) == 1 and "dropping the oldest" in said[0]


def test_a_denied_topic_is_named_and_its_answers_are_kept(bundle, clip, tmp_path):
    (rules := tmp_path / "rules").write_text("topic read #\ntopic write t/availability\ntopic write end\n")
    with Mosquitto(tmp_path, settings=[f"acl_file {rules}"]) as broker:
        flags = ["--changes", "--mqtt", f"mqtt://{broker.address}/t"]
        done = run("watch", bundle, clip, *flags)
        assert (done.status, done.err.count("refuses the topic t (Not authorized)")) == (1, 1)
        assert retained(broker) == {"t/availability": "offline"}
        rules.write_text("topic readwrite #\n")
        broker.kill(), broker.start()
        with Subscriber(broker) as subscriber:
            ok("watch", bundle, clip, *flags)
            assert subscriber.wait("t", 4)[:2] == done.out.splitlines()


def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1(broker, bundle, clip):
    """Mosquitto stands behind a door that refuses version 5, as the 3.1.1 standard says to."""

    def pump(source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def door():
        for _ in range(2):
            caller = server.accept()[0]
            if b"MQTT\x05" in (hello := caller.recv(65536)):
                caller.sendall(b"\x20\x02\x00\x01")
                continue
            (inner := socket.create_connection(("127.0.0.1", broker.port))).sendall(hello)
            threading.Thread(target=pump, args=[inner, caller], daemon=True).start()
            pump(caller, inner)

    with socket.create_server(("127.0.0.1", 0)) as server, Subscriber(broker) as subscriber:
        threading.Thread(target=door, daemon=True).start()
        done = ok(
            "watch", bundle, clip, "--changes", "--mqtt", f"mqtt://127.0.0.1:{server.getsockname()[1]}/t"
        )
        assert (subscriber.wait("t", 2), "lacks MQTT 5" in done.err) == (done.out.splitlines(), True)


def test_each_source_and_each_region_has_its_topic_and_its_entities(broker, tiny, tmp_path):
    regions = dict(zip(["left/+", 'the "right"'], grid(2, 1).values(), strict=True))
    Classifier(tiny, regions=regions).fit(write_frames(tmp_path / "set", 2, 1, range(4))).save(tmp_path / "b")
    frame, labels = frame_of(2, 1, 0)
    clip = write_video(tmp_path / "clip.mkv", [frame] * 2)
    flags = ["--changes", "--home-assistant", "--mqtt", f"mqtt://{broker.address}/t"]
    with Subscriber(broker) as subscriber:
        ok("watch", tmp_path / "b", f"a={clip}", f"b={clip}", *flags)
        assert json.loads(subscriber.wait("t/b/regions/left%2F%2B", 1)[0])["label"] == labels[0]
    found = retained(broker)
    configs = [json.loads(text) for topic, text in found.items() if topic.startswith("homeassistant/")]
    shown = {}
    for config in (config for config in configs if config["availability_topic"] == "t/a/availability"):
        shown |= states([config], json.loads(found[config["state_topic"]]))
    assert shown == {"red count": "1", "blue count": "1", **dict(zip(regions, labels, strict=True))}
    assert len({config["unique_id"] for config in configs}) == 8


@pytest.mark.slow
def test_no_regions_state_outlives_a_killed_watch(broker, tiny, tmp_path):
    Classifier(tiny, regions=grid(2, 1)).fit(write_frames(tmp_path / "set", 2, 1, range(4))).save(
        tmp_path / "b"
    )
    frame, labels = frame_of(2, 1, 0)
    flags = ["--changes", "--home-assistant", "--mqtt", f"mqtt://{broker.address}/t"]

    def shown(found):
        configs = [json.loads(text) for topic, text in found.items() if topic.startswith("homeassistant/")]
        return sorted(states(configs, json.loads(found["t"])).values())

    with Camera(frame) as camera, running("watch", tmp_path / "b", camera.url, *flags) as process:
        until(lambda: retained(broker).get("t/availability") == "online")
        assert shown(retained(broker)) == ["1", "1", *sorted(labels)]
        process.kill()
        until(lambda: retained(broker)["t/availability"] == "offline" and "error" in retained(broker)["t"])
    assert shown(found := retained(broker)) == ["None"] * 4
    assert {topic for topic in found if topic.startswith("t")} == {"t", "t/availability"}


def test_drift_is_published_once(broker, bundle, shots, tmp_path):
    clip = write_video(tmp_path / "a.mkv", [open_image(shots / "red" / "0.png").point(lambda v: v // 4)] * 70)
    with Subscriber(broker) as subscriber:
        done = ok("watch", bundle, clip, "--mqtt", f"mqtt://{broker.address}/t")
        subscriber.wait("t", 70)
    (alarm,) = subscriber.json("t/drift")
    assert ("dark" in alarm["causes"], done.err) == (True, f"warning: {alarm['message']}\n")


@pytest.mark.slow
def test_a_trigger_gets_one_line_with_its_id_from_a_later_frame(broker, bundle, shots):
    images = {label: open_image(shots / label / "0.png") for label in ("red", "blue")}
    with Camera(images["red"]) as camera, Subscriber(broker) as plc:
        plc.client.publish("t/trigger", "from yesterday", qos=1, retain=True).wait_for_publish()
        with running(
            "watch", bundle, camera.url, "--triggered", "--delay", 0.5, "--mqtt", f"mqtt://{broker.address}/t"
        ):
            plc.wait("t/availability", 1)
            for number, (label, payload) in enumerate(
                [("blue", "A-17"), ("red", '{"id": 18}'), ("blue", "")], 1
            ):
                camera.image = images[label]
                plc.client.publish("t/trigger", payload, qos=1)
                plc.wait("t", number)
    lines = [(line["id"], line["part"], line["label"]) for line in plc.json("t")]
    assert lines == [("A-17", 1, "blue"), (18, 2, "red"), ("", 3, "blue")]


def test_an_earlier_connections_late_will_is_put_right(publisher_to, broker):
    with publisher_to(broker, pytest.fail) as publisher, Subscriber(broker) as other:
        publisher.on_available(True)
        until(lambda: other.texts("t/availability")[-1:] == ["online"])
        other.messages.clear()
        other.client.publish("t/availability", "offline", retain=True)
        until(lambda: other.texts("t/availability")[-2:] == ["offline", "online"])


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_live_watch_outlives_its_broker_and_its_camera(broker, bundle, shots, ending):
    def state():
        found = retained(broker)
        return found.get("door/availability"), json.loads(found.get("door", "{}")).get("label"), len(found)

    flags = ["--changes", "--home-assistant", "--mqtt", f"mqtt://{broker.address}/door"]
    with (
        Camera(open_image(shots / "red" / "0.png")) as camera,
        running("watch", bundle, camera.url, *flags) as process,
    ):
        assert json.loads(process.stdout.readline())["label"] == "red"
        until(lambda: state() == ("online", "red", 5))
        broker.kill()
        if ending == signal.SIGKILL:
            camera.image = open_image(shots / "blue" / "0.png")
            assert json.loads(process.stdout.readline())["label"] == "blue"
        label = "blue" if ending == signal.SIGKILL else "red"
        broker.start()  # it has forgotten everything
        until(lambda: state() == ("online", label, 5))

        camera.refusing = True
        camera.hang_up()
        until(lambda: state() == ("offline", None, 5))  # an error has taken the state's place
        camera.refusing = False
        until(lambda: state() == ("online", label, 5))

        process.send_signal(ending)
        assert process.wait() == (0 if ending == signal.SIGTERM else -ending)
        until(lambda: state() == ("offline", None, 5))  # an error has taken the state's place


def states(configs, answer):
    """What Home Assistant's Jinja makes of an answer, by entity."""
    jinja = jinja2.Environment(undefined=jinja2.StrictUndefined)
    return {c["name"]: jinja.from_string(c["value_template"]).render(value_json=answer) for c in configs}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"label": "{{ 1 }}", "confidence": 0.9876, "unknown": False}, ["{{ 1 }}", "98.8", "OFF"]),
        ({"label": "cat", "confidence": 0.5, "unknown": True}, ["None", "50.0", "ON"]),
        ({"error": "cut short"}, ["None", "None", "OFF"]),
        ({"verdict": "pass", "score": 1.5, "defect": None}, ["OFF", "1.5", "None"]),
        ({"verdict": "fail", "score": 3.5, "defect": "dent"}, ["ON", "3.5", "dent"]),
        ({"verdict": "fail", "error": "cut short"}, ["ON", "None", "None"]),
    ],
)
def test_home_assistants_templates_give_each_state(answer, expected):
    configs = discovery(
        Broker("127.0.0.1", 1, "t"), INSPECTION if "verdict" in answer else PREDICTION
    ).values()
    assert list(states(configs, answer).values()) == expected


def test_two_topics_are_two_devices():
    first, second = (discovery(Broker("127.0.0.1", 1, topic), PREDICTION) for topic in ("Tür/1", "Tür_1"))
    assert all(topic.isascii() and topic.count("/") == 4 for topic in first)
    assert len({*first, *second}) == len({c["unique_id"] for c in (*first.values(), *second.values())}) == 6
