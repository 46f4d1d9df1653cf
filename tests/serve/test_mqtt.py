"""`fewclip watch --mqtt`, against a real Mosquitto."""

import json
import signal
import socket

import jinja2
import pytest

from fewclip.runtime import FewclipError
from fewclip.runtime.images.image import open_image
from fewclip.serve import mqtt
from fewclip.serve.broker import Broker, find_broker
from fewclip.serve.home_assistant import discovery
from fewclip.serve.mqtt import Publisher
from tests.cli.running import ok, run
from tests.serve.brokers import Mosquitto, Subscriber, retained, write_certificate
from tests.serve.servers import running, until
from tests.videos import Camera, write_video


@pytest.fixture
def clip(shots, tmp_path):
    labels = ["red"] * 30 + ["blue"] * 30
    return write_video(tmp_path / "clip.mkv", [open_image(shots / label / "0.png") for label in labels])


def publisher_to(broker, say):
    return Publisher(Broker("127.0.0.1", broker.port, "t"), {}, False, say)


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
def test_answers_wait_in_order_for_a_broker_that_was_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "BACKLOG", 50)
    saving, said = ["persistence true", f"persistence_location {tmp_path}/"], []
    with Mosquitto(tmp_path, settings=saving) as broker:
        with Subscriber(broker, "plc"):
            pass
        broker.process.terminate()  # it saves the subscription, so nothing is missed after the kill
        broker.process.wait()
        broker.start()
        with publisher_to(broker, said.append) as publisher:
            broker.kill()
            until(lambda: said)
            for number in range(60):
                publisher.publish({"frame": number})
            broker.start()
        with Subscriber(broker, "plc") as subscriber:
            assert list(map(json.loads, subscriber.wait("t", 50))) == [{"frame": n} for n in range(10, 60)]
    assert [line.split()[-1] for line in said] == ["gone", str(broker.port), "back"]
    assert "dropping the oldest" in said[1]


def test_answers_that_never_arrived_are_counted(broker, monkeypatch):
    with pytest.raises(FewclipError, match="30 of the answers"), publisher_to(broker, print) as publisher:
        monkeypatch.setattr(mqtt, "PATIENCE", 0.05)
        broker.kill()
        for number in range(30):
            publisher.publish({"frame": number})


def test_an_earlier_connections_late_will_is_put_right(broker):
    with publisher_to(broker, pytest.fail) as publisher, Subscriber(broker) as other:
        publisher.set_available(True)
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
        until(lambda: state() == ("offline", label, 5))
        camera.refusing = False
        until(lambda: state() == ("online", label, 5))

        process.send_signal(ending)
        assert process.wait() == (0 if ending == signal.SIGTERM else -ending)
        until(lambda: state() == ("offline", label, 5))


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
    configs = discovery(Broker("127.0.0.1", 1, "t"), "verdict" in answer).values()
    assert list(states(configs, answer).values()) == expected


def test_two_topics_are_two_devices():
    first, second = (discovery(Broker("127.0.0.1", 1, topic), False) for topic in ("Tür/1", "Tür_1"))
    assert all(topic.isascii() and topic.count("/") == 4 for topic in first)
    assert len({*first, *second}) == len({c["unique_id"] for c in (*first.values(), *second.values())}) == 6
