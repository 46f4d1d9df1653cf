"""The retained messages from which Home Assistant's MQTT discovery makes a device and its entities."""

import hashlib
from typing import Any

from fewclip.serve.broker import Broker

PREFIX = "homeassistant"

# Entity: (component, name, the template that takes its state from an answer, further keys).
# An unreadable frame's answer holds an `error` and no figures; "None" makes an entity's state unknown.
_Entities = dict[str, tuple[str, str, str, dict[str, Any]]]
_CLASSIFIER: _Entities = {
    "label": (
        "sensor",
        "Label",
        "{{ 'None' if value_json.get('unknown', true) else value_json.label[:255] }}",
        {"icon": "mdi:tag"},
    ),
    "confidence": (
        "sensor",
        "Confidence",
        "{{ (100 * value_json.confidence) | round(1) if 'confidence' in value_json else 'None' }}",
        {"unit_of_measurement": "%", "state_class": "measurement"},
    ),
    "unknown": ("binary_sensor", "Unknown", "{{ 'ON' if value_json.get('unknown') else 'OFF' }}", {}),
}
_INSPECTOR: _Entities = {
    "failed": (
        "binary_sensor",
        "Failed",
        "{{ 'OFF' if value_json.verdict == 'pass' else 'ON' }}",
        {"device_class": "problem"},
    ),
    "score": ("sensor", "Score", "{{ value_json.get('score') }}", {"state_class": "measurement"}),
    "defect": ("sensor", "Defect", "{{ (value_json.get('defect') or 'None')[:255] }}", {}),
}


def discovery(broker: Broker, inspects: bool) -> dict[str, dict[str, Any]]:
    """Each entity's configuration, by the topic that it goes to. The answers' topic names the device."""
    topic = broker.topic
    # Home Assistant's ids take few characters, and no two topics may share one.
    device_id = f"fewclip_{hashlib.sha256(topic.encode()).hexdigest()[:12]}"
    name = topic.removeprefix("fewclip/").replace("/", " ")
    model = "Inspector" if inspects else "Classifier"
    shared = {
        "state_topic": topic,
        "availability_topic": broker.availability,
        "device": {"identifiers": [device_id], "name": name, "manufacturer": "fewclip", "model": model},
        "origin": {"name": "fewclip"},
    }
    return {
        f"{PREFIX}/{component}/{device_id}/{entity}/config": {
            "name": title,
            "unique_id": f"{device_id}_{entity}",
            "value_template": template,
            **further,
            **shared,
        }
        for entity, (component, title, template, further) in (_INSPECTOR if inspects else _CLASSIFIER).items()
    }
