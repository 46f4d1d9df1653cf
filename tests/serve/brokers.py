"""A real Mosquitto on the loopback interface, and a subscriber to it."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.serve.servers import PATIENCE, free_port, until

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


def write_certificate(folder, name="broker"):
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return certificate, key


class Mosquitto:
    """`login` is a user and a password that it asks for, and `tls` a certificate and its key."""

    def __init__(self, folder, login=None, tls=None, settings=()):
        if not MOSQUITTO:
            pytest.skip("Mosquitto is not installed; `make test` installs it")
        self.port = free_port()
        self.login, self.tls, self._config = login, tls, folder / "mosquitto.conf"
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", *settings]
        if login:
            subprocess.run(["mosquitto_passwd", "-b", "-c", folder / "passwords", *login], check=True)
        lines += [f"password_file {folder / 'passwords'}" if login else "allow_anonymous true"]
        lines += [f"certfile {tls[0]}", f"keyfile {tls[1]}"] if tls else []
        self._config.write_text("\n".join(lines) + "\n")
        self.address = f"127.0.0.1:{self.port}"

    def _listens(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self._config], stderr=subprocess.DEVNULL)
        until(self._listens)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Subscriber:
    """Hears every topic. With a `name`, the broker keeps its messages while it is away."""

    def __init__(self, broker, name=""):
        self.messages, subscribed = [], threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, name, clean_session=not name)
        if broker.login:
            client.username_pw_set(*broker.login)
        if broker.tls:
            client.tls_set(str(broker.tls[0]))
        client.on_connect = lambda *_: client.subscribe("#", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        assert subscribed.wait(PATIENCE)

    def texts(self, topic):
        return [message.payload.decode() for message in self.messages if message.topic == topic]

    def json(self, topic):
        return list(map(json.loads, self.texts(topic)))

    def wait(self, topic, count):
        """The topic's texts, once there are that many."""
        until(lambda: len(self.texts(topic)) >= count)
        return self.texts(topic)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()


def retained(broker):
    """What a new subscriber is told, by topic."""
    with Subscriber(broker) as subscriber:
        subscriber.client.publish("end", "of the retained ones")
        subscriber.wait("end", 1)
        return {m.topic: m.payload.decode() for m in subscriber.messages if m.retain}
